"""The one exception that the command line prints without a traceback."""

from collections.abc import Sequence


class UserError(ValueError):
    """An error that the user can fix. The message names the file, the cause and the fix.

    Messages name Python parameters and config keys in backticks, such as `output_directory` or
    `batch_size=8`. The command line prints them as its options: --out, --batch-size 8.
    """


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise `UserError` unless the parameter `name` has a `value` among `choices`."""
    if value not in choices:
        raise UserError(f"`{name}` must be {' or '.join(map(repr, choices))}, got {value!r}")
