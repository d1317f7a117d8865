"""The kernel, hosted by Pyodide in Deno. runner.js starts it."""
