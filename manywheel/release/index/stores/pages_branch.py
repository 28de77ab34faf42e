"""Check and push the branch that GitHub Pages serves a github:// index from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

from manywheel.errors import FaultError
from manywheel.findings import Finding, error, warning
from manywheel.http import back_off
from manywheel.options.release import WorkflowPublishOptions
from manywheel.release.assets import Releases
from manywheel.release.git import Git, failure
from manywheel.release.index.manifest import HTML_PAGE, JSON_PAGE
from manywheel.release.index.pages import is_generated
from manywheel.release.index.stores.github import TAG_PREFIX
from manywheel.text import first_few

_PUSHES = 8
_AUTHOR = {
    f"GIT_{who}_{key}": text
    for who in ("AUTHOR", "COMMITTER")
    for key, text in (("NAME", "manywheel"), ("EMAIL", "manywheel@localhost"))
}
_OWN_FOLDER = "give the index a folder of its own with `publish.pages_path`, and add that folder to `url`"


def readiness(releases: Releases, settings: WorkflowPublishOptions, checkout: Git) -> Iterator[Finding]:
    """Report what would make publishing fail, or lose the index, after everything has been built."""
    client, branch, folder = (
        releases.client,
        settings.pages_branch,
        f"{settings.pages_path}/".removeprefix("./"),
    )

    def content(name: str) -> bytes | None:
        address, raw = (
            f"{releases.api}/contents/{quote(folder + name)}",
            {"Accept": "application/vnd.github.raw"},
        )
        response = client.get(address, params={"ref": branch}, headers=raw, allow=[404])
        return response.content if response.ok else None

    if client.call("GET", releases.api, having=["id"]).get("private"):
        cause = f"{releases.repository} is private, so installers cannot download its releases' files"
        yield error("pages-unusable", cause, fix="make it public, or publish to S3 or a folder")
    if not client.call("GET", f"{releases.api}/branches/{quote(branch)}", allow=[404], having=["name"]):
        create = f"git push origin $(git commit-tree $(git mktree </dev/null) -m Start):refs/heads/{branch}"
        fix = f"name the branch that Pages serves in `publish.pages_branch`, or create it: {create}"
        yield error("pages-unusable", f"the branch {branch} does not exist", fix=fix)
        return
    yield from _site_findings(releases, branch, folder)
    summary, page = content(JSON_PAGE), content(HTML_PAGE)
    if summary is not None and b'"format_version"' not in summary:
        yield error(
            "pages-unusable", f"{folder}{JSON_PAGE} in {branch} belongs to another site", fix=_OWN_FOLDER
        )
    elif page is not None and not is_generated(page):
        cause = (
            f"{folder}{HTML_PAGE} in {branch} belongs to another site, so the index gets no landing page, "
            "and is deleted whenever that site's tool replaces the folder"
        )
        yield warning("pages-shared", cause, fix=f"{_OWN_FOLDER}; then tell that tool to keep the folder")
    yield from _release_findings(releases, has_index=summary is not None)
    if tags := checkout.ask("tag", "--merged", "HEAD", "--list", f"{TAG_PREFIX}*").split():
        cause = f"the index's tags {first_few(tags)} are in the project's history, and mislead git describe"
        yield warning("index-tags-in-history", cause, fix="move them, as docs/upgrading.md shows")


def _site_findings(releases: Releases, branch: str, folder: str) -> Iterator[Finding]:
    site = releases.client.call("GET", f"{releases.api}/pages", allow=[404], having=["url"])
    source = (site or {}).get("source") or {}
    served, top = source.get("branch", branch), f"{source.get('path', '/')}/".lstrip("/")
    if not site:
        fix = f"turn it on in the repository's settings, and let it deploy from the branch {branch}"
        yield error("pages-unusable", "GitHub Pages is off, so nobody could reach the index", fix=fix)
    elif site.get("build_type") == "workflow":
        cause = f"GitHub Pages is deployed by a workflow, so pushing {branch} does not publish the index"
        yield warning(
            "pages-shared", cause, fix="have that workflow copy the index, and run it after each push"
        )
    elif served != branch or not folder.startswith(top):
        cause = (
            f"GitHub Pages serves /{top} of the branch {served}, and the index is in /{folder} of {branch}"
        )
        yield error(
            "pages-unusable", cause, fix="set `pages_branch` and `pages_path` under `publish` to match"
        )


def _release_findings(releases: Releases, *, has_index: bool) -> Iterator[Finding]:
    published = [release for release in releases.all() if not release.get("draft")]
    newest = max(published, key=lambda release: release.get("published_at") or "", default=None)
    # Only an administrator's token can read the setting, so the newest release stands in for it.
    if newest and newest.get("immutable"):
        cause = f"the newest release, {newest['tag_name']}, is immutable, and the index's must take files"
        fix = "turn off release immutability in the settings, and create any release to show that it is off"
        yield error("immutable-release", cause, fix=fix)
    ours = (release["tag_name"] for release in published if release["tag_name"].startswith(TAG_PREFIX))
    if not has_index and (tag := next(ours, None)):
        cause = f"the branch has no index, but the release {tag} holds files of one"
        fix = "restore the manifests from the branch's history, or run `manywheel release rebuild` and push"
        # Publishing refuses too, unless this run only repeats the first one, which never got to its push.
        yield warning("manifests-lost", cause, fix=fix)


def push_changes(
    checkout: Path, settings: WorkflowPublishOptions, releases: Releases, change: Callable[[], int]
) -> int:
    """Call `change`, which edits the index in a checkout of the branch, push that, and return its exit code.

    If the branch has moved meanwhile, start again from its new tip. Files that were uploaded stay so.
    """
    git, ref = Git(checkout, _AUTHOR), f"refs/heads/{settings.pages_branch}"
    for attempt in range(1, _PUSHES + 1):
        start, exit_code = git.commit("HEAD"), change()
        if (checkout / settings.pages_path).is_dir():  # a failed nightly may still have published some lanes
            git.run("add", "--all", "--force", "--", settings.pages_path, ":(exclude,glob)**/.manywheel.*")
        if git.attempt("diff", "--cached", "--quiet").returncode:
            git.run("commit", "--no-gpg-sign", "--message=Publish wheels")
        if (
            git.commit("HEAD") == start
            or not (pushed := git.attempt("push", "origin", f"HEAD:{ref}")).returncode
        ):
            # A push with a workflow's token starts no build. A site that a workflow deploys refuses this.
            releases.client.call("POST", f"{releases.api}/pages/builds", allow=[403, 409, 422])
            return exit_code
        releases.client.sleep(back_off(attempt))
        git.run("fetch", "origin", ref)
        if git.commit("FETCH_HEAD") == start and attempt > 1:
            raise failure("push", pushed, f"allow the workflow to push to {settings.pages_branch}")
        git.run("reset", "--hard", "FETCH_HEAD")
    cause = f"{settings.pages_branch} was still moving after {_PUSHES} attempts to push it"
    raise FaultError.of("index-busy", cause, fix="run the job again")
