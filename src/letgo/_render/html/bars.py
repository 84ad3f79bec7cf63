"""The account and the breakdowns, as bars that need no script."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from letgo._model.exhibits import Share
from letgo._model.report import Account, Report
from letgo._render.html.phrases import counted
from letgo._render.html.selection import Selection

MAX_ACCOUNTS, MAX_LINES, MAX_BREAKDOWNS, MAX_SHARES = 64, 10, 32, 12
_AT_FAULT = frozenset({"in the findings", "garbage"})


@dataclass(frozen=True)
class Bar:
    title: str
    shares: tuple[Share, ...]
    device: str = ""
    account: Account | None = None
    idle: int = 0  # reserved, and in none of the shares

    @property
    def tints(self) -> list[str]:
        """An account's colours. Bytes that are at fault are red, as in the charts."""
        colours = count()
        return ["blamed0" if share.label in _AT_FAULT else f"c{next(colours)}" for share in self.shares]

    @property
    def total(self) -> int:
        return sum(max(share.size, 0) for share in self.shares) + self.idle


def account_bars(report: Report) -> list[Bar]:
    """GPUs first. A device with nothing on it has no bar."""
    accounts = sorted(report.account.items(), key=lambda item: item[0] == "cpu")
    bars = (_account_bar(device, account) for device, account in accounts)
    return [bar for bar in bars if bar.shares or bar.idle]


def breakdown_bars(report: Report, selection: Selection) -> tuple[list[Bar], int]:
    """The bars, and the number of breakdowns left out."""
    breakdowns = [breakdown for breakdown in report.exhibits.breakdowns if breakdown.shares]
    chosen = [(device, item) for device, group in selection.views(breakdowns)[0] for item in group][:MAX_BREAKDOWNS]
    bars = [Bar(item.title, _folded(item.shares, MAX_SHARES), device) for device, item in chosen]
    return bars, len(breakdowns) - len(bars)


def _account_bar(device: str, account: Account) -> Bar:
    lines = account.lines or {"allocated": account.allocated}
    shares = _folded([Share(name, size) for name, size in lines.items() if size], MAX_LINES)
    shares = tuple(sorted(shares, key=lambda share: share.label not in _AT_FAULT))
    idle = account.reserved - max(account.allocated, sum(lines.values()))
    return Bar(device, shares, account=account, idle=0 if account.resident else max(idle, 0))


def _folded(shares: Sequence[Share], limit: int) -> tuple[Share, ...]:
    if len(shares) <= limit:
        return tuple(shares)
    ordered = sorted(shares, key=lambda share: -share.size)
    rest = ordered[limit - 1 :]
    return (*ordered[: limit - 1], Share(counted(len(rest), "other"), sum(share.size for share in rest)))
