"""What all Linux guests share, in a container or in a pod."""
