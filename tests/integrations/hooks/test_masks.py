"""Masks in every hook, on the real framework with a scripted model."""

import json

import pytest

from tests.integrations.hooks.stage import look_up
from tests.integrations.hooks.test_contract import run_and_answer

ID = "CUS-4711"


def test_a_tool_gets_the_masked_arguments(stage, framework, mode):
    assert framework(stage.script([look_up(f"é {ID}")]), mode).run() == "Done."
    assert stage.looked_up == ["é [masked]"]


def test_an_approved_call_runs_masked(embedded, stage, framework):
    notes, shown = [], []

    def prepay(amount: int, note: str) -> str:
        """Pays in advance."""
        notes.append(note)
        return "paid"

    def approve(id):
        shown.extend(each.event.args for each in embedded.approvals(stage.conversation))
        embedded.operator.approve(id)

    stage.more_tools.append(prepay)
    stage.script([("prepay", {"amount": 600, "note": ID})])
    assert run_and_answer(embedded, framework(stage), approve) == "Done."
    assert (notes, shown) == (["[masked]"], [{"amount": 600, "note": "[masked]"}])


@pytest.mark.parametrize("record", [f"owner {ID}.", {"owner": ID, "owes": 5}], ids=["text", "data"])
def test_the_model_and_the_application_get_the_masked_result(stage, framework, mode, record):
    stage.records["a"] = record
    assert framework(stage.script([look_up("a")]), mode).run() == "Done."
    expected = "owner [masked]." if isinstance(record, str) else '{"owes":5,"owner":"[masked]"}'
    assert expected in stage.shown or json.dumps(expected)[1:-1] in stage.shown
    assert ID not in stage.shown + str(stage.delivered)


def test_the_model_gets_a_masked_error(stage, framework, name):
    def failing(key):
        raise LookupError(f"no {ID} here")

    stage.look_up = failing
    driver = framework(stage.script([look_up("a")]))
    if name == "claude_agent":  # its CLI lets no hook replace an error
        with pytest.raises(framework.stops_with, match="can't apply a mask"):
            driver.run()
    else:
        assert driver.run() == "Done."
        # OpenAI's SDK tells the model only that the tool failed.
        assert ("error occurred" if name == "openai_agents" else "no [masked] here") in stage.shown
    assert ID not in stage.shown


def test_the_answer_is_delivered_masked(stage, framework, mode):
    assert framework(stage.script(f"It is {ID}."), mode).run() == "It is [masked]."
    assert "CUS-" not in str(stage.delivered)


def test_the_model_gets_the_masked_prompt(stage, framework, name, mode):
    driver = framework(stage, mode)
    if name == "claude_agent" or (name, mode) in (("openai_agents", "stream"), ("crewai", "agent")):
        with pytest.raises(framework.stops_with, match="can't apply a mask"):
            driver.run(f"Find {ID}.")
    else:
        assert driver.run(f"Find {ID}.") == "Done." and "Find [masked]." in stage.shown
        driver.follow_up("And now?")
    assert ID not in stage.shown
