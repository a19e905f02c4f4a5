"""`python -m tests.tasks.forecasting.crash_injection OPERATION HOME` kills OPERATION at every file system call.

For N from 0, it copies HOME to HOME-N, and runs OPERATION there in a child process that receives SIGKILL at its Nth
call. The first child that survives ends the loop.
"""

import itertools
import os
import shutil
import signal
import sys

import pyarrow.parquet as pq

from tasks.forecasting import lists, migration
from tasks.storage import ledger

LIST_ID = "list-a"


def migrate_list():
    migration.migrate_list(lists.read_list(LIST_ID))


def rewrite_partitions():
    for month, partition in ledger.split_by_month(ledger.read_ledger(LIST_ID).assign(late=True)).items():
        ledger.write_partition(LIST_ID, month, partition, ledger.build_partition_metadata(partition))


def kill_at_call(call_index):
    """Send SIGKILL to this process at the `call_index`th call that changes a file, or in the middle of that write."""
    call_counter, write_table = itertools.count(), pq.write_table

    def kill_if_due(event, arguments):
        if event in ("os.rename", "os.mkdir", "os.remove") and next(call_counter) == call_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def write_table_or_truncate(table, path, **options):
        write_table(table, path, **options)
        if next(call_counter) == call_index:
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    pq.write_table = write_table_or_truncate
    sys.addaudithook(kill_if_due)


if __name__ == "__main__":
    operation_name, home = sys.argv[1:]
    for call_index in itertools.count():
        os.environ["NEXTBAR_HOME"] = shutil.copytree(home, f"{home}-{call_index}")
        if not (process_id := os.fork()):
            kill_at_call(call_index)
            {"migrate": migrate_list, "write": rewrite_partitions}[operation_name]()
            os._exit(0)
        if (exit_code := os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])) != -signal.SIGKILL:
            sys.exit(exit_code)
