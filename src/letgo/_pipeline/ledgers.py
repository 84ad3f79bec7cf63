"""The report on a program that only the CUDA ledger watched."""

from letgo._judge.policy import Policy
from letgo._judge.rules import judge
from letgo._model.judgement import Judged
from letgo._model.ledger import Ledger, device_name
from letgo._model.report import Process, Report
from letgo._observe.native.lines import ledger_account
from letgo._observe.native.programs import observe_program
from letgo._pipeline.analysis import report_of
from letgo._render.ledger_charts import ledger_exhibits
from letgo._render.ledger_limits import ledger_limits
from letgo._render.wording import counted


def analyze_ledger(ledger: Ledger) -> Report:
    base = Report(
        account={device_name(reading.device): ledger_account(ledger, reading) for reading in ledger.readings},
        processes=(Process(ledger.rank, ledger.host, ledger.pid),),
        limits=tuple(ledger_limits(ledger, needed=True)),
        subject=f"{counted(sum(site.allocations for site in ledger.sites), 'CUDA allocation')} of {ledger.program}",
        exhibits=ledger_exhibits(ledger),
    )
    return report_of(base, (Judged(seen, judge(seen, Policy())) for seen in observe_program(ledger)), "call")
