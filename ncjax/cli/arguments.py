"""What the commands' arguments share. The library's own checks would come later, and use its own names."""

from typing import Annotated, Any

from ncjax.tabular.reader.options import Options

Column = Annotated[str, "COLUMN"]  # the second part is what the help calls the value
Cost = Annotated[str, "TRUE CHOSEN COST"]
AUTOMATIC = Options()  # every reading option is found from the file


def _values_of(flag: Any) -> list[Any]:
    """The values that were given for a flag, which may take one or several."""
    if flag is None:
        return []
    return list(flag) if isinstance(flag, tuple) else [flag]


def check_counts(most_members: int = 10**6, **flags: int | tuple[int, ...] | None) -> None:
    """Refuse a flag whose whole number, or any of whose numbers, is out of range."""
    for name, given in flags.items():
        least = {"seed": 0, "folds": 2}.get(name, 1)
        most = {"seed": 2**32 - 1, "members": most_members}.get(name, 2**31 - 1)
        for value in _values_of(given):
            if not least <= value <= most:
                raise ValueError(f"--{name.replace('_', '-')} must be from {least} to {most:,}; got {value}")


def check_shares(**flags: float | tuple[float, ...] | None) -> None:
    """Refuse a flag that should be between 0 and 1, and is not."""
    for name, given in flags.items():
        for value in _values_of(given):
            if not 0 < value < 1:
                raise ValueError(f"--{name} must be between 0 and 1, such as 0.9; got {value:g}")


def read_costs(words: tuple[str, ...]) -> dict[str, dict[str, float]] | None:
    """The threes of words after `--cost`, as `costs[true class][chosen class]`."""
    if len(words) % 3:
        raise ValueError(f"--cost takes a true class, a chosen class and a number, as in --cost yes no 10; got {words}")
    costs: dict[str, dict[str, float]] = {}
    for true, chosen, cost in zip(words[::3], words[1::3], words[2::3], strict=True):
        if chosen in costs.setdefault(true, {}):
            raise ValueError(f"--cost {true!r} {chosen!r} is given twice")
        try:
            costs[true][chosen] = float(cost)
        except ValueError:
            raise ValueError(f"--cost {true!r} {chosen!r} must end with a number; got {cost!r}") from None
    return costs or None
