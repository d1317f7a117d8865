"""What goes into a guest's image or bundle."""
