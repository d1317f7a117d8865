"""Every rule on what a guest is allowed."""
