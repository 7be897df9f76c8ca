"""The E2B sandbox: a virtual machine in E2B's cloud for each trial, by its official SDK."""
