"""All that runs inside a guest. The host reads these files and never imports them."""
