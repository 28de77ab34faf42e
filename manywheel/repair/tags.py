"""The platform tags that are true of the repaired wheel."""

from __future__ import annotations

from manywheel.deps.layout import Binary
from manywheel.deps.policy import Platform, PlatformTag, Policy
from manywheel.deps.tags import complies, violations
from manywheel.errors import InputError
from manywheel.findings import Finding, error, warning
from manywheel.options.repair import RepairOptions
from manywheel.repair.graph import Graph, Origin


def requested_policy(platform: Platform, options: RepairOptions) -> Policy | None:
    """None when `--plat` leaves the choice to us, or asks for the plain `linux` tag."""
    tag = options.requested_tag
    if tag is None or tag == PlatformTag(platform.architecture, None):
        return None
    for policy in platform.policies:
        if options.plat in (policy.tag, *policy.aliases):
            return policy
    raise InputError.of(
        "usage",
        f"--plat {options.plat} is not a known tag for this wheel, which is for {platform.architecture} "
        f"with {platform.libc}",
        fix=f"choose auto, or one of {', '.join(policy.tag for policy in platform.policies)}",
    )


class Tagger:
    def __init__(self, platform: Platform, graph: Graph, options: RepairOptions) -> None:
        self.findings: list[Finding] = []
        self._platform = platform
        self._graph = graph
        self._options = options
        self._check_isa = not options.disable_isa_ext_check
        self._from_system = {
            binary: [need.name for need in needs if need.origin is Origin.SYSTEM]
            for binary, needs in graph.needs.items()
        }

    def choose(self, old_tags: tuple[str, ...]) -> tuple[str, ...]:
        """Adds errors to `findings` if no tag, or not the requested one, is true."""
        if not self._from_system:
            return old_tags
        requested = requested_policy(self._platform, self._options)
        if self._options.requested_tag and not requested:
            return old_tags if self._options.no_update_tags else (self._options.plat,)
        policies = self._platform.policies
        if self._platform.libc == "musl":
            # musl has no symbol versions, so only the caller or the build can vouch for an older one.
            claimed = [policy for policy in policies if policy.tag in old_tags]
            policies = (requested or next(iter(claimed), policies[-1]),)
        best = next(filter(self._is_true, policies), None)
        if best is None or (requested and not self._is_true(requested)):
            self._explain(requested or policies[-1], best)
            return old_tags
        true_old_tags = [tag for tag in old_tags if self._keeps(tag)]
        if self._options.no_update_tags:
            return old_tags
        chosen = [requested] if requested and self._options.only_plat else [best, requested or best]
        return tuple(
            sorted({*true_old_tags, *(tag for policy in chosen for tag in (policy.tag, *policy.aliases))})
        )

    def _is_true(self, policy: Policy) -> bool:
        return all(
            complies(policy, binary.elf, names, check_isa=self._check_isa)
            for binary, names in self._from_system.items()
        )

    def _keeps(self, old_tag: str) -> bool:
        tag = PlatformTag.parse(old_tag)
        if tag is None or tag.libc is None:
            return False
        policy = self._platform.policy_for(tag)
        if policy and self._is_true(policy):
            return True
        outcome = "--no-update-tags keeps it" if self._options.no_update_tags else "it is dropped"
        reasons = (
            f", as {binary.name} {violation.cause}"
            for binary, names in self._from_system.items()
            for violation in (
                violations(policy, binary.elf, names, check_isa=self._check_isa) if policy else ()
            )
        )
        self.findings.append(
            warning("untrue-tag", f"the tag {old_tag} is not true{next(reasons, '')}; {outcome}")
        )
        return False

    def _explain(self, policy: Policy, best: Policy | None) -> None:
        for binary, names in self._from_system.items():
            for code, cause, fix in violations(policy, binary.elf, names, check_isa=self._check_isa):
                chain, remedy = self._graph.describe_chain(binary), self._fix(binary, fix, policy, best)
                self.findings.append(error(code, cause + chain, file=binary.name, fix=remedy))

    def _fix(self, binary: Binary, fix: str, policy: Policy, best: Policy | None) -> str:
        if binary in self._graph.bundles and policy.tag in fix:
            fix = f"repair in a {policy.tag} image, so that the bundled copy comes from there"
        return f"{fix}, or accept fewer systems with --plat {best.tag}" if best else fix
