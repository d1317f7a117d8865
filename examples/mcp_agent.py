"""An agent whose code calls an MCP server's tools. With `serve`, this file is that server."""

import sys

from _model import model

from codeact import CodeAct, Tool

SCRIPT = """```python
final_answer(sum(distance(a, b) for a, b in [("Ash", "Birch"), ("Birch", "Cedar")]))
```"""


def serve() -> None:
    from mcp.server import MCPServer

    server = MCPServer("trails", log_level="WARNING")

    @server.tool()
    def distance(start: str, end: str) -> float:
        """Kilometres between two neighbouring huts. The figures are made up."""
        return {("Ash", "Birch"): 4.5, ("Birch", "Cedar"): 7.0}[start, end]

    server.run()


def main() -> None:
    with Tool.from_mcp_server([sys.executable, __file__, "serve"], timeout=10) as tools:
        agent = CodeAct("question -> kilometres: float", tools, lm=model(SCRIPT))
        print("Answer:", agent(question="How far is Ash to Cedar, by way of Birch?").kilometres)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
