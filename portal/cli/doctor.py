"""`tranche doctor KIND`: checking a site, before and after the switch to Tranche."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from budgets.units import counted
from launchers.driver import ClusterError
from launchers.findings import Examination, Finding, Severity
from portal.cli.launcher import Dcgm, JobsClaim, LauncherToken, Url
from portal.cli.output import AsJson, Exit, print_json, print_text
from portal.cli.plain_hosts import SSH, HostGpus, Hosts, JobsAs, RemoteShell, Workdir, plain_hosts
from tranche.logins import LOCAL_URL

app = typer.Typer(no_args_is_help=True, help="Check a site, and say what to change. It changes nothing itself.")


@app.command()
def slurm(token: LauncherToken = "", url: Url = LOCAL_URL, dcgm: Dcgm = "", as_json: AsJson = False) -> None:
    """Check a Slurm cluster. Run it where its launcher runs, as the same user."""
    from launchers.slurm.doctor import examine

    _report("slurm", examine, url, token, dcgm, as_json)


@app.command()
def kubernetes(
    token: LauncherToken = "",
    url: Url = LOCAL_URL,
    kubeconfig: Annotated[Path | None, typer.Option(help="Default: the service account of the pod it runs in.")] = None,
    context: Annotated[str, typer.Option(help="Default: the kubeconfig's current one.")] = "",
    jobs_claim: JobsClaim = "",
    dcgm: Dcgm = "",
    as_json: AsJson = False,
) -> None:
    """Check a Kubernetes cluster."""
    from launchers.kubernetes.api import Api
    from launchers.kubernetes.credentials import from_kubeconfig, in_cluster
    from launchers.kubernetes.doctor import examine

    def examine_cluster() -> Examination:
        return examine(Api(from_kubeconfig(kubeconfig, context) if kubeconfig else in_cluster()), jobs_claim)

    _report("kubernetes", examine_cluster, url, token, dcgm, as_json)


@app.command()
def local(
    token: LauncherToken = "",
    url: Url = LOCAL_URL,
    host: Hosts = None,
    gpus: HostGpus = None,
    jobs_as: JobsAs = "",
    workdir: Workdir = "",
    remote_shell: RemoteShell = SSH,
    dcgm: Dcgm = "",
    as_json: AsJson = False,
) -> None:
    """Check plain hosts. Give it the same options as their launcher."""
    from launchers.local.doctor import examine

    counts, shell, folder = plain_hosts(host, gpus, remote_shell, workdir)
    _report("local", lambda: examine(counts, shell, jobs_as, folder), url, token, dcgm, as_json)


def _report(kind: str, examine: Callable[[], Examination], url: str, token: str, dcgm: str, as_json: bool) -> None:
    from launchers.doctor import check_metrics, check_server
    from launchers.gpu_watch import exporters

    try:
        found = examine()
    except ClusterError as error:
        found = Examination([Finding("site", Severity.PROBLEM, f"It cannot be read: {error}")])
    if dcgm:
        check_metrics(found, exporters(dcgm))
    check_server(found, kind, url, token)
    counts = Counter(each.verdict for each in found.findings)
    if as_json:
        print_json([asdict(each) for each in found.findings])
    else:
        width = max(len(each.subject) for each in found.findings)
        print_text(*(f"{each.verdict:7}  {each.subject:{width}}  {each.text}" for each in found.findings))
        problems, advice = counted(counts[Severity.PROBLEM], "problem"), counted(counts[Severity.ADVICE], "piece")
        print_text("", f"{problems}, {advice} of advice.")
    if counts[Severity.PROBLEM]:
        raise typer.Exit(Exit.REFUSED)
