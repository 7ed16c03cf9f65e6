"""Which claims let a person in, under which name, and which settings are refused."""

import pytest
from click.testing import CliRunner
from yarl import URL

from normstream import Gate
from normstream.cli import main
from normstream.console.oidc_settings import OidcSettings
from normstream.console.single_sign_on import SingleSignOn
from normstream.console.tokens import SignInNeeded
from normstream.streams.target import Target

ISSUER = "http://127.0.0.1:1"
ANN = {"email": "Ann@corp.example", "email_verified": True, "groups": ["staff", "ops"]}


def settings(**changes):
    usual = {"approver_groups": ["ops"], "viewer_groups": ["staff"]}
    return OidcSettings(ISSUER, "console", **usual | {"email_domains": ["CORP.example"]} | changes)


@pytest.fixture
def log(tmp_path):
    Gate({"default": "allow"}, log=tmp_path / "log.db").close()
    return tmp_path / "log.db"


@pytest.mark.parametrize(
    ("groups", "approves"), [(["ops"], True), ("ops", True), (["staff"], False)]
)
def test_groups_give_the_role(groups, approves):
    assert settings().admit(ANN | {"groups": groups}) == ("Ann@corp.example", approves)


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"groups": "devops"}, "in no group"),
        ({"groups": {"ops": False}}, "in no group"),
        ({"groups": None}, "sent no claim 'groups'"),
        ({"email": None}, "sent no claim 'email'"),
        ({"email_verified": "false"}, "not verified"),
        ({"email_verified": None}, "not verified"),
        ({"email": "ann@home.example"}, "not in a domain"),
        ({"email": "ann@home.example@corp.example"}, "not in a domain"),
        ({"email": "ann+2@corp.example"}, "alias"),
        ({"email": "\u017fam@corp.example"}, "pass for another"),
        ({"email": " bo@corp.example"}, "pass for another"),
    ],
)
def test_claims_that_are_refused(claims, cause):
    with pytest.raises(SignInNeeded, match=cause):
        settings().admit(ANN | claims)


async def test_a_change_to_who_gets_in_ends_sessions_and_a_new_client_secret_does_not(log):
    def console(**changes):
        return SingleSignOn(settings(**changes), Target(log), URL("https://ops.example/"))

    token = console()._sessions.encrypt(["id", "ann", True, 2**40])
    async with console(client_secret="new") as same, console(approver_groups=["x"]) as stricter:
        assert (await same.identify(token)).approver == "ann"
        with pytest.raises(SignInNeeded):
            await stricter.identify(token)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--oidc-issuer=", "give --oidc-issuer"),
        ("--oidc-issuer http://id.example", "https://"),
        ("--oidc-client-id=", "--oidc-client-id"),
        ("--viewer-group=", "nobody could sign in"),
        ("--email-domain=", "--email-domain"),
        ("--oidc-name-claim preferred_username", "may choose their own"),
        ("--oidc-groups-claim nickname", "may choose their own"),
        ("--url http://ops.example", "needs an https:// --url"),
        ("--issue-links 30d", "no links"),
        ("--approver ann", "no links"),
        ("--session-lasts 8", "not a duration"),
    ],
)
def test_settings_that_are_refused(log, flags, cause):
    env = {"NORMSTREAM_OIDC_ISSUER": ISSUER, "NORMSTREAM_OIDC_CLIENT_ID": "console"}
    env |= {"NORMSTREAM_VIEWER_GROUP": "staff", "NORMSTREAM_EMAIL_DOMAIN": "corp.example"}
    result = CliRunner().invoke(main, ["console", "--log", str(log), *flags.split()], env=env)
    assert (result.exit_code, cause in result.output) == (2, True), result.output
