"""Rewrites the Python parameters in library messages as command-line options."""

import argparse
import re

_PARAMETER = re.compile(r"`(?P<name>[a-z_.]+)(?:=(?P<value>[^`]+))?`")


def format_parameters_as_options(parser: argparse.ArgumentParser, message: str) -> str:
    """Replace `batch_size=8` with --batch-size 8, and `train.accumulate=2` with --set train.accumulate=2.

    Text in backticks that names no option of `parser` is unchanged.
    """
    actions = {action.dest: action for action in parser._actions if action.option_strings}

    def format_option(match: re.Match[str]) -> str:
        name, value = match["name"], (match["value"] or "").strip('"')
        if action := actions.get(name):
            return action.option_strings[0] + (f" {value}" if value and action.nargs != 0 else "")
        if "overrides" in actions and "." in name and value:
            return f"{actions['overrides'].option_strings[0]} {name}={value}"
        return match[0]

    return _PARAMETER.sub(format_option, message)
