"""The providers' clients, their failures and their cost."""
