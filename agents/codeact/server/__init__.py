"""`codeact serve`. It trusts no client and no guest.

All of it runs on the harness's I/O loop, so that a message passes between a client and its guest
with no change of thread. So nothing here may block.
"""
