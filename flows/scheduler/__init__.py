"""`nextbar up`: its servers, deployments and schedules, the handling of missed runs, and the stored watch list."""
