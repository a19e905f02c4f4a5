"""`nextbar notify`."""

from contextlib import suppress

from tasks.forecasting import lists
from tasks.storage.settings import get_current_time
lazy from tasks.notifying import delivery, outbox
lazy from tasks.reporting.notification import build_message

from .options import ListName

TEST_MESSAGE = "Notifications work. There is no forecast to summarise yet."


def notify(*, name: ListName = None) -> None:
    """Send the latest evening's summary to NEXTBAR_NOTIFY_URL now, after any undelivered messages.

    Args:
        name: The list's name. By default the one that was forecast last.
    """
    forecast_lists = all_lists = lists.list_readable_lists()
    if name and not (forecast_lists := list(filter(None, [lists.select_by_name(all_lists, name)]))):
        raise lists.create_unknown_list_error(f"the name {name}", all_lists)
    list_ids = {forecast_list.id for forecast_list in forecast_lists}
    summaries = [message for list_id, message in outbox.read_outbox().summaries.items() if list_id in list_ids]
    test_message = build_message(None, get_current_time().astimezone().date(), [TEST_MESSAGE], is_alert=False)
    message = summaries[-1] if summaries else test_message
    with suppress(delivery.DeliveryError):  # the summary meets the same failure, and the other URLs still get it
        delivery.deliver_pending_messages()
    print(f"{message.title}\n{message.body}\n\nSent to {', '.join(delivery.send_message(message))}.")
