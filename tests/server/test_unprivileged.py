"""The image of deploy/Dockerfile, as the application that cannot start a sandbox itself."""

import pytest

from tests.support import server_image
from tests.support.proxies import nginx

AGENT = """
import os
from codeact import CodeAct
from codeact.testing import ScriptedLM
assert os.getuid() and not os.path.exists("/var/run/docker.sock")

def double(number: int) -> int:
    return 2 * number

lm = ScriptedLM(["```python\\nfinal_answer(double(21))\\n```"])
print(CodeAct("q -> answer: int", tools=[double], executor="remote", lm=lm)(q="?").answer)
"""


@pytest.mark.long
@pytest.mark.container
@pytest.mark.timeout(1800)
def test_an_agent_in_a_container_with_no_privilege(server, engine, ca, tmp_path):
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    with nginx(server.port, tmp_path, ca) as url:
        locked_down = engine.create_host_config(
            network_mode="host",  # to reach loopback
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            read_only=True,
            tmpfs={"/tmp": "mode=1777"},
            binds=[f"{tmp_path}/ca.pem:/authority.pem:ro"],
        )
        variables = {
            "CODEACT_URL": url,
            "CODEACT_TOKEN": server.token,
            "SSL_CERT_FILE": "/authority.pem",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }
        container = engine.create_container(
            server_image.build(),
            ["python3", "-c", AGENT],
            environment=variables,
            host_config=locked_down,
        )
        try:
            engine.start(container)
            engine.wait(container, timeout=120)
            assert engine.logs(container).decode() == "42\n"
        finally:
            engine.remove_container(container, force=True)
