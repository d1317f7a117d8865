"""The warm parent, which runs in bubblewrap, and what makes each of its forks a guest."""
