"""The file service: listings, downloads and uploads for the host."""
