"""The supervisor's end of the host's channel, which the guest does not outlive."""
