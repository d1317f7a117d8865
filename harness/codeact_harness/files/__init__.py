"""Files into and out of a guest. Nothing that it says is used as a host path unchecked."""
