"""Replay a year of evenings, and count those that send a notification: `python -m benchmarks.alerts DATA [YEAR]`.

DATA holds `panel`, `market` and `earnings.csv`. The list has every seventh ticker of the panel, and is trained once.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd

TICKER_COUNT = 12


def replay_year(data_directory, year, directory):
    from flows.command import Incomplete
    from flows.forecast import forecast
    from tasks.notifying.detection import list_alerts
    from tests.notification_servers import run_json_server

    paths = [*sorted((data_directory / "panel").iterdir())[::7][:TICKER_COUNT], *(data_directory / "market").iterdir()]
    frames = {path.name: pd.read_csv(path, index_col=0, parse_dates=True) for path in paths}
    tickers, sessions = [path.stem for path in paths[:TICKER_COUNT]], frames[paths[0].name].loc[year:year].index
    evening_counts = Counter()
    with run_json_server() as server:
        os.environ["NEXTBAR_NOTIFY_URL"] = server.url
        for day in sessions:
            os.environ["NEXTBAR_NOW"] = (day + pd.Timedelta(hours=17)).tz_localize("America/New_York").isoformat()
            for name, frame in frames.items():
                frame[:day].to_csv(directory / name)
            message_count = len(server.messages)
            try:
                result = forecast(tickers, directory, earnings=data_directory / "earnings.csv", retrain_days=400)
            except Incomplete as error:
                result = error.result
            evening_counts.update({type(alert).__name__ for alert in list_alerts(result.record)})
            for message in server.messages[message_count:]:
                print(message["title"], message["message"], sep="\n", end="\n\n", flush=True)
    print(f"{' '.join(tickers)}: {len(server.messages)} of {len(sessions)} evenings sent a message.")
    print("Evenings with each kind of alert:", dict(evening_counts))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        os.environ |= {"NEXTBAR_HOME": f"{temporary_directory}/home", "OPENBLAS_NUM_THREADS": "1"}
        os.environ["PREFECT_HOME"] = f"{temporary_directory}/home/prefect"
        (price_directory := Path(temporary_directory, "prices")).mkdir()
        replay_year(Path(sys.argv[1]).resolve(), (sys.argv[2:] or ["2019"])[0], price_directory)
