"""The Actions, Checks and pull request endpoints that `status` reads, for one repository."""

from datetime import datetime, timedelta, timezone

from tests.support.github_api import GitHubApi
from tests.support.mock_server import Reply

REPOSITORY = "acme/saxpy"
_BASE = f"/repos/{REPOSITORY}"
_WEB = f"https://github.example/{REPOSITORY}"
_LETTERS = {"P": "success", "F": "failure", "T": "timed_out", "C": "cancelled", "S": "skipped", "R": None}


def commit_of(number):
    return f"c{number:039x}"


def _date(moment):
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


class Actions(GitHubApi):
    """Runs are numbered from 1, an hour apart, in the order in which they are added."""

    def __init__(self, page_size=100):
        super().__init__(page_size)
        self.began = datetime.now(timezone.utc) - timedelta(days=2)
        self.runs, self.jobs, self.annotations, self.pulls = [], [], {}, {}
        self.route("GET", f"{_BASE}/actions/workflows/wheels.yml/runs", self._list_runs)
        self.route("GET", rf"{_BASE}/actions/runs/(\d+)/jobs", self._list_jobs)
        self.route("GET", rf"{_BASE}/check-runs/(\d+)/annotations", self._list_annotations)
        self.route("GET", rf"{_BASE}/commits/(\w+)/pulls", self._list_pulls)
        self.route("GET", rf"{_BASE}/pulls/(\d+)", lambda _, number: self.pulls.get(int(number), Reply(404)))

    def add_run(self, jobs, *, conclusion=None, event="schedule", branch="main", message="A change\n\nWhy."):
        """`jobs` maps a name to a letter for each attempt: Passed, Failed, Timed out, Cancelled, Skipped,
        Running, or Overran, which GitHub reports as cancelled with an annotation."""
        number = len(self.runs) + 1
        created = self.began + timedelta(hours=number)
        for name, attempts in jobs.items():
            for attempt, letter in enumerate(attempts, 1):
                self._add_job(number, name, attempt, letter, created)
        last = {attempts[-1].replace("O", "C") for attempts in jobs.values()}
        overall = conclusion or _LETTERS[next((letter for letter in "RFTC" if letter in last), "P")]
        run = {
            "id": number,
            "event": event,
            "head_branch": branch,
            "head_sha": commit_of(number),
            "head_commit": {"id": commit_of(number), "message": message},
            "created_at": _date(created),
            "status": "completed" if overall else "in_progress",
            "conclusion": overall,
            "html_url": f"{_WEB}/actions/runs/{number}",
        }
        self.runs.append(run)
        return run

    def add_pull(self, number, title, *, commits=(), merged_as=None):
        self.pulls[number] = {
            "html_url": f"{_WEB}/pull/{number}",
            "title": title,
            "merged_at": _date(self.began) if merged_as else None,
            "merge_commit_sha": merged_as,
            "commits_in_mock": [*commits, merged_as],
        }
        return self.pulls[number]

    def _add_job(self, run, name, attempt, letter, began):
        number = len(self.jobs) + 1
        if letter == "O":
            self.annotations[number] = "The job has exceeded the maximum execution time of 1h0m0s"
        self.jobs.append(
            {
                "id": number,
                "run_id": run,
                "run_attempt": attempt,
                "name": name,
                "status": "in_progress" if letter == "R" else "completed",
                "conclusion": _LETTERS[letter.replace("O", "C")],
                "started_at": _date(began),
                "completed_at": None if letter == "R" else _date(began + timedelta(hours=1)),
                "html_url": f"{_WEB}/actions/runs/{run}/job/{number}",
                "check_run_url": f"{self.url}{_BASE}/check-runs/{number}",
            }
        )

    def _list_runs(self, request):
        wanted = {"event": request.query.get("event"), "head_branch": request.query.get("branch")}
        runs = [run for run in self.runs if all(value in (None, run[key]) for key, value in wanted.items())]
        return self.page(request, runs[::-1], "workflow_runs")

    def _list_jobs(self, request, run):
        jobs = [job for job in self.jobs if job["run_id"] == int(run)]
        if request.query.get("filter") != "all":
            jobs = list({job["name"]: job for job in jobs}.values())
        return self.page(request, jobs, "jobs")

    def _list_annotations(self, request, job):
        message = self.annotations.get(int(job), "The operation was canceled.")
        return self.page(request, [{"annotation_level": "failure", "message": message}])

    def _list_pulls(self, request, commit):
        return self.page(request, [pull for pull in self.pulls.values() if commit in pull["commits_in_mock"]])
