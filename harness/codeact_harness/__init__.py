"""The host side of a sandbox: policy, steps, tools and executors. Import from `codeact`."""
