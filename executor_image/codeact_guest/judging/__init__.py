"""The scripts that a judge runs as trials. None is trusted in the guest that has the submission."""
