"""What a cut tells the person who runs it."""

from tests.support.in_process import call, call_json, codes
from tests.support.repository import CONFIG

COMMAND = ("release", "cut", "2.14")


def test_each_run_says_what_is_left_to_do(repo, origin):
    assert "(main):" in call(*COMMAND).stdout
    assert "The cut is not on origin" in call(*COMMAND).stdout
    assert "Next, merge bump/2.15, and tag" in call(*COMMAND, "--push").stdout
    assert "--push" not in call(*COMMAND).stdout
    assert call_json(*COMMAND)["already_pushed"] is True


def test_a_refused_push_does_not_swallow_the_cuts_warnings(repo, origin):
    repo.commit({"ci/manywheel.yml": CONFIG.replace("13.0}", "13.0, cuda_arch: 8.0+PTX, ptx: strip}")})
    origin.git("config", "receive.advertiseAtomic", "false")
    assert {"gpus-lost", "git-failed"} <= set(codes(call_json(*COMMAND, "--push", expect=1)))
    assert call_json(*COMMAND)["already_pushed"] is False


def test_cutting_a_feature_branch_gets_a_warning_unless_it_is_named(repo, origin):
    repo.git("remote", "set-head", "origin", "main")
    assert "cut-base-off-trunk" not in codes(call_json(*COMMAND, "--dry-run"))
    repo.git("checkout", "-qb", "feature")
    repo.commit()
    repo.git("push", "-qu", "origin", "feature")
    assert "the base is feature, which is not part of origin/main" in call(*COMMAND, "--dry-run").stderr
    assert "cut-base-off-trunk" not in codes(call_json(*COMMAND, "--dry-run", "--base", "feature"))


def test_the_variable_names_the_config_as_for_other_commands(repo, monkeypatch):
    repo.commit({"ci/manywheel.yml": None, "wheels.yml": CONFIG})
    monkeypatch.setenv("MANYWHEEL_CONFIG", "wheels.yml")
    call(*COMMAND)
    assert b"@release/2.14" in repo.show("ci/setup.sh")


def test_a_folder_under_files_is_told_from_a_typo(repo):
    repo.commit({"ci/manywheel.yml": CONFIG.replace("ci/*.sh", "ci/")})
    assert "write `ci/**`" in call(*COMMAND, expect=1).stderr
