"""The errors that are shown without a traceback."""

# Torch's CPU allocator raises a plain RuntimeError, as does Python when it cannot start a thread.
_OUT_OF_MEMORY_MESSAGES = ("can't allocate memory", "can't start new thread", "failed to map segment", "out of memory")


class UserError(Exception):
    """Invalid usage or input. The message names the cause and the remedy."""


class NewerFormatError(UserError):
    """A stored file has a newer format, so this release must neither read nor replace it."""


def check_format_version(file_description: object, stored_version: int, max_version: int) -> None:
    if stored_version > max_version:
        raise NewerFormatError(
            f"{file_description} has format {stored_version}, and this nextbar reads formats up to {max_version}. "
            "Upgrade nextbar."
        )


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(message in str(error).lower() for message in _OUT_OF_MEMORY_MESSAGES)
