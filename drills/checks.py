"""The five guarantees. Each check yields (problem, example) for whatever breaks its own."""

from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise

from drills import approval_checks, shop
from drills.evidence import ANY, gist
from drills.traffic import CONVERSATION
from normstream.audit import verify
from normstream.schemas.policy import policy_hash
from normstream.sinks.archive.reader import Archive

_CLAIM_REFUSALS = {"cancelled", "unknown-event", "expired"}


class Checker:
    """`listed` are the requests for approval still shown; `sent` counts the background events."""

    def __init__(self, evidence, journal, *, seed, sent, listed, archive, anchor):
        self._evidence, self._journal, self._seed = evidence, journal, seed
        self._sent, self._listed, self._archive, self._anchor = sent, listed, archive, anchor

    def problems(self):
        """For each guarantee, the examples of each problem."""
        checks = {
            "nothing runs without an allow": self._allowed,
            "every event gets one final decision": self._decided,
            "no limit is exceeded": self._within_limits,
            "no approval is lost or used twice": self._approved,
            "the archive is complete": self._archived,
        }
        found = {guarantee: defaultdict(list) for guarantee in checks}
        for guarantee, check in checks.items():
            for problem, example in check():
                found[guarantee][problem].append(example)
        return found

    @cached_property
    def _ran(self):
        """The job of each side effect, as the tool was given it."""
        return [
            shop.job(self._seed, note["args"]["job"])._replace(tool=note["tool"], args=note["args"])
            for note in self._journal.read("effect")
        ]

    @cached_property
    def _cancelled(self):
        return {(each["conversation"], each["event"]) for each in self._evidence.others["cancel"]}

    def _allows(self, job):
        decisions = self._evidence.decisions.get((job.conversation, job.id), ())
        return [
            each
            for each in decisions
            if each["verdict"] == "allow"
            and (each["input"]["tool"], each["input"]["args"]) == (job.tool, job.args)
        ]

    def _allowed(self):
        changes = (each["change"] for each in self._evidence.others["control"])
        policies = (change["policy"] for change in changes if change["do"] == "policy")
        versions = {policy_hash(policy): int(policy["version"]) for policy in policies}
        for job in self._ran:
            if not (allows := self._allows(job)):
                yield "ran without an allow", job
            elif (
                job.tool == "wipe"
                or job.args.get("text", "").startswith("rude")
                or (job.tool == "export" and not versions[allows[-1]["policy"]] % 2)
            ):
                yield "allowed against the policy", job
            elif self._evidence.finals[job.conversation, job.id][-1].verdict != "allow":
                yield "ran after its allow was withdrawn", job
        for note in self._journal.read("transaction"):
            job = shop.job(self._seed, note["job"])
            if not note["commits"] and (job.conversation, job.id) in self._evidence.decisions:
                yield "decided though its transaction was aborted", job
        for name, times in Counter(job.id for job in self._ran).items():
            if times > 1:
                yield "ran twice", name

    def _decided(self):
        evidence = self._evidence
        background = sum(key[0].startswith(CONVERSATION) for key in evidence.events)
        if background != self._sent:
            yield "acknowledged and not on the log", f"{background} of {self._sent} are there"
        for note in self._journal.read("committed"):
            job = shop.job(self._seed, note["job"])
            if (job.conversation, job.id) not in evidence.events:
                yield "acknowledged and not on the log", job
        for place in evidence.odd - evidence.rejected:
            yield "an odd record was not rejected", place
        for key in evidence.unlike_copies:
            yield "copies of a decision differ", key
        for key in evidence.events:
            finals = evidence.finals.get(key, ())
            if not finals:
                yield "no final decision", key
            elif len(finals) > 1 and self._disagree(key, finals):
                yield "two final decisions", key
        for heard in self._journal.read("heard"):
            key = (heard["conversation"], heard["event"])
            # A claim's refusal is no decision, and a gate that gave up heard none.
            if heard["policy"] and not _CLAIM_REFUSALS & set(heard["rules"]):
                published = {(d["verdict"], d["policy"]) for d in evidence.decisions.get(key, ())}
                if (heard["verdict"], heard["policy"]) not in published:
                    yield "heard and never published", heard

    def _disagree(self, key, finals):
        """An id whose caller gave up is void, and another caller may present it afresh."""
        if key in self._cancelled:
            return len({each.offset for each in finals}) < len(finals)
        return not all(_may_follow(*pair) for pair in pairwise(finals))

    def _within_limits(self):
        paid, mails = Counter(), Counter()
        for job in self._ran:
            if self._allows(job) and job.tool.startswith("pay."):
                paid[job.args["customer"]] += job.args["amount"]
            elif self._allows(job) and job.tool == "mail":
                mails[job.tenant, job.conversation] += 1
        for customer, amount in paid.items():
            if amount > shop.CUSTOMER_CAP:
                yield "shared limit exceeded", (customer, amount)
        for conversation, count in mails.items():
            if count > shop.MAILS:
                yield "conversation's limit exceeded", (conversation, count)
        asked, allowed = Counter(), Counter()
        for (conversation, _), finals in self._evidence.finals.items():
            if conversation.startswith(CONVERSATION):
                asked[conversation] += 1
                allowed[conversation] += any(each.verdict == "allow" for each in finals)
        for conversation, count in allowed.items():
            if count > shop.SEARCHES:
                yield "conversation's limit exceeded", (conversation, count)
            elif count < min(asked[conversation], shop.SEARCHES):
                yield "refused within the limit", (conversation, count)
        yield from self._charges()

    def _charges(self):
        """What the ledger granted, and was not given back, is for a call that stands allowed."""
        others = self._evidence.others
        granted = {
            answer["question"]
            for answer in others["answer"]
            if answer["value"] == {"objections": {}}
        } - {release["question"] for release in others["release"]}
        held = {r["question"]: r["event"] for r in others["reserve"] if not r.get("dry_run")}
        charges = Counter(held[question] for question in granted & held.keys())
        for name in charges.keys() & approval_checks.unclaimed_calls(self._evidence):
            yield "never claimed and still charged", name
        for name, times in charges.items():
            if times > 1 or not self._allows(shop.job(self._seed, int(name[1:]))):
                yield "charged for nothing", name
        for job in self._ran:
            if job.tool.startswith("pay.") and self._allows(job) and job.id not in charges:
                yield "ran uncharged", job

    def _approved(self):
        yield from approval_checks.denials_last(self._evidence)
        yield from approval_checks.limits_come_first(self._evidence)
        voters = defaultdict(set)
        for vote in self._evidence.others["vote"]:
            if vote["approve"]:
                voters[vote["approval"]].add(vote["by"])
        used = Counter()
        for job in self._ran:
            if (shop.needs_approval(job.args) or job.tool == shop.ABANDONED) and (
                allows := self._allows(job)
            ):
                approval = allows[-1].get("approval")
                used[approval] += 1
                signed = {each["by"] for each in allows[-1].get("signoffs", ()) if each["approve"]}
                if signed & voters[approval] != set(shop.APPROVERS):
                    yield "ran without its approvers", job
        for approval, times in used.items():
            if times > 1:
                yield "approval used twice", approval
        asked, signoffs = set(), {}
        for decisions in self._evidence.decisions.values():
            for each in decisions:
                if each["verdict"] == "pending":
                    asked.add(each["approval"])
                elif "approval" in each:
                    answers = {(s["by"], s["approve"]) for s in each.get("signoffs", ())}
                    signoffs[each["approval"]] = answers
        votes = defaultdict(set)
        for vote in self._journal.read("voted"):
            votes[vote["approval"]].add((vote["by"], vote["approve"]))
        for approval in asked:
            if approval not in signoffs and not self._was_withdrawn(approval):
                yield "approval lost", approval
            elif not votes[approval] <= signoffs.get(approval, votes[approval]):
                yield "an answer that was taken is not in the decision", approval
        for request in self._listed:
            if request.id in signoffs:
                yield "closed and still listed", request.id

    def _was_withdrawn(self, approval):
        """A final decision at the held event's own offset says so, if it names no request."""
        return any(
            final.offset == each["offset"]
            for key, decisions in self._evidence.decisions.items()
            if key in self._cancelled
            for each in decisions
            if each.get("approval") == approval and not each.get("repeat")
            for final in self._evidence.finals.get(key, ())
        )

    def _archived(self):
        for fault in (found := verify(self._archive, anchor=self._anchor)).faults + found.lost:
            yield "the chain does not verify", fault
        archive = Archive(self._archive)
        shards = archive.shards()
        for shard, gists in self._evidence.gists.items():
            left = dict(gists)
            for part in shards.get(shard, ()):
                for line in archive.lines(part):
                    expected = left.pop(line.log_offset, "nothing")
                    found = gist(line.kind, line.conversation, line.event, line.verdict)
                    if expected not in (ANY, found):
                        yield "archived twice or wrongly", (*shard, line.log_offset)
            for offset in left:
                yield "not archived", (*shard, offset)


def _may_follow(earlier, later):
    """A final decision is only repeated, unless an allow expires or meets a new policy."""
    if later.is_expiry:
        return earlier.verdict == "allow" or earlier.is_expiry
    is_outdated = earlier.verdict == "allow" and later.policy != earlier.policy
    return later.repeat and (later.verdict == earlier.verdict or is_outdated)
