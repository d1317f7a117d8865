"""`POST /run_code`, in SandboxFusion's protocol."""
