"""What a pod needs that a container's engine would have provided.

The supervisor is PID 1, and its own stdout would go to the node's logs. So the host runs the
exec bridge through exec, and that hands its stdin, stdout and stderr to the supervisor.
"""

from codeact_proto import WORKDIR

BRIDGE_SOCKET = f"{WORKDIR}/.bridge"
BRIDGE_TIMEOUT = 120
