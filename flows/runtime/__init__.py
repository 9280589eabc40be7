"""Start Prefect's server, executors and deployments."""
