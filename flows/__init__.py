"""The entry points: one Prefect flow per module, the command line and the scheduler."""

from tasks.servers.import_guards import install_import_guards

install_import_guards()  # this and the import of `tasks` must precede the imports of Prefect and MLflow
