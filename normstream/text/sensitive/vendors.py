"""Token formats: how each vendor's keys begin, and the vendors whose keys have no prefix."""

import re

from normstream.text.words import word_set

# In a format, A is a letter or digit, H a hexadecimal digit, U URL-safe Base64 and B Base64.
_CLASSES = {"A": "[A-Za-z0-9]", "H": "[0-9a-fA-F]", "U": "[A-Za-z0-9_-]", "B": "[A-Za-z0-9+/]"}
_UUID = "<H>{8}-<H>{4}-<H>{4}-<H>{4}-<H>{12}"

# Where the prefix is distinctive, a longer token counts too, because vendors lengthen theirs.
_FORMATS = {
    # Models and data
    "OpenAI, Anthropic, OpenRouter, DeepSeek": "sk-<U>{20,}",
    "Hugging Face": "(?:hf|api_org)_<A>{34,}",
    "Groq": "gsk_<A>{48,}",
    "xAI": "xai-<A>{60,}",
    "Perplexity": "pplx-<A>{48,}",
    "Replicate": "r8_<A>{37}",
    "NVIDIA": "nvapi-<U>{60,}",
    "Cerebras": "csk-<A>{48,}",
    "Together": "tgp_v1_<U>{40,}",
    "Pinecone": "pcsk_<U>{60,}",
    "LangSmith": "lsv2_(?:pt|sk)_<H>{32}_<H>{10}",
    "Tavily": "tvly-(?:dev-|prod-)?<A>{32,}",
    "Firecrawl": "fc-<H>{32}",
    "ElevenLabs": "sk_<H>{48}",
    "Apify": "apify_api_<A>{36,}",
    "Databricks": "(?:dapi|dose)<H>{32}(?:-[0-9])?",
    "PlanetScale": "pscale_(?:tkn|pw|oauth)_[A-Za-z0-9_=.-]{32,}",
    "Supabase": "sbp_<H>{40}|sb_secret_<U>{30,}",
    "Neon": "napi_<A>{60,}",
    "ClickHouse": "4b1d<A>{38}",
    "Prefect": "pn[ub]_<A>{36,}",
    # Clouds and hosting
    "AWS": "(?:AKIA|ASIA|ABIA|ACCA|A3T[A-Z0-9])[A-Z0-9]{16}",
    "Amazon Bedrock": "ABSK<B>{100,}={0,2}|bedrock-api-key-<B>{28,}={0,2}",
    "Amazon MWS": rf"amzn\.mws\.{_UUID}",
    "Google": r"AIza<U>{35,36}|ya29\.<U>{20,}|GOCSPX-<U>{28,}|1//0<U>{40,}",
    "Microsoft Entra": "[A-Za-z0-9_~.]{3}[0-9]Q~[A-Za-z0-9_~.-]{31,34}",
    "Alibaba Cloud": "LTAI<A>{12,20}",
    "Tencent Cloud": "AKID<A>{32}",
    "Yandex Cloud": r"AQVN<U>{35,38}|t1\.<U>+={0,2}\.<U>{86}={0,2}|y[0-3]_<U>{55,}",
    "DigitalOcean": "do[opr]_v1_<H>{64}",
    "Cloudflare": r"v1\.0-<H>{24}-<H>{146}",
    "Heroku": f"HRKU-(?:<U>{{58,}}|{_UUID})",
    "Fly.io": "fo1_<U>{43}|fm[12][ar]?_<B>{100,}={0,3}",
    "Netlify": "nf[pcoub]_<A>{36,}",
    "Render": "rnd_<A>{28,}",
    "Scalingo": "tk-us-<U>{48}",
    "OpenShift": "sha256~<U>{43}",
    "Tailscale": "tskey-[a-z]+-<A>{8,}-<A>{20,}",
    "Defined Networking": "dnkey-[A-Za-z0-9=_-]{26}-[A-Za-z0-9=_-]{52}",
    "Terraform Cloud": r"<A>{14}\.atlasv1\.[A-Za-z0-9_=-]{60,}",
    "Pulumi": "pul-<H>{40}",
    "Infracost": "ico-<A>{32}",
    # Vaults
    "HashiCorp Vault": r"hv[sbr]\.<U>{24,}",
    "Doppler": r"dp\.(?:pt|st|sa|ct|scim|audit)\.(?:[a-z0-9_-]{2,35}\.)?<A>{40,}",
    "1Password": "ops_eyJ<B>{100,}={0,3}"
    "|A3-[A-Z0-9]{6}-[A-Z0-9]{6}-?[A-Z0-9]{5}(?:-[A-Z0-9]{5}){3}",
    "age": "AGE-SECRET-KEY-1[A-Z0-9]{58}",
    # Code, packages and builds
    "GitHub": "gh[pousr]_<A>{36,}|github_pat_[A-Za-z0-9_]{60,}",
    "GitLab": r"gl(?:pat|ptt|dt|rt|rtr|cbt|ft|ffct|imt|agent|oas|soat|wt)-<U>{20,}"
    r"(?:\.<A>{2,9}){0,2}|GR1348941<U>{20,}|_gitlab_session=<A>{32}",
    "Atlassian, Bitbucket": "AT[AC]TT3[A-Za-z0-9_=-]{100,}|ATBB<A>{32,}",
    "Sourcegraph": "sgp_(?:(?:<H>{16}|local)_)?<H>{40}",
    "npm": "npm_<A>{36,}",
    "PyPI": "pypi-Ag[A-Z]<U>{50,}",
    "RubyGems": "rubygems_<H>{48}",
    "NuGet": "oy2[a-z0-9]{43}",
    "crates.io": "cio<A>{32}",
    "Clojars": "CLOJARS_<A>{60}",
    "Docker": "dckr_[po]at_<U>{27,}",
    "JFrog": "AKCp<A>{69}|cmVmd<A>{59}",
    "SonarQube": "sq[apu]_<A>{40}",
    "CircleCI": "CCI(?:PAT|PRJ)_<A>{20,}_<H>{40}",
    "Buildkite": "bk[ua]a_<A>{40,}",
    "Harness": r"[ps]at\.<U>{22}\.<A>{24}\.<A>{20}",
    "Octopus Deploy": "API-[A-Z0-9]{26,32}",
    "Postman": "PMAK-<H>{24}-<H>{34}",
    "ReadMe": "rdme_<A>{70}",
    # Monitoring
    "Sentry": "sntry[ua]_<H>{64}|sntrys_eyJ[A-Za-z0-9+/=_]{50,}",
    "Grafana": "glsa_<A>{32}_<H>{8}|glc_<B>{32,}={0,2}|eyJrIjoi<B>{60,}={0,2}",
    "New Relic": "NRAK-<A>{27}|NRJS-<H>{19}|NRI[IQ]-<U>{32}|NRAA-<H>{27}|<H>{36}NRAL",
    "Dynatrace": r"dt0[a-z][0-9]{2}\.<A>{24}\.<A>{64}",
    "PostHog": "phx_<A>{40,}",
    # Payments and trade
    "Stripe": "[sr]k_(?:live|test|prod)_<A>{10,}|whsec_<B>{24,}={0,2}",
    "Square": "sq0(?:atp|csp)-<U>{22,}|EAAA<U>{60}",
    "Braintree": r"access_token\$(?:production|sandbox)\$<A>{16}\$<H>{32}",
    "Plaid": f"access-(?:sandbox|development|production)-{_UUID}",
    "Flutterwave": "FLW(?:SEC|PUB)K(?:_TEST)?-(?:<A>{32}-X|<A>{12})",
    "Shopify": "shp(?:at|ca|pa|ss)_<H>{32}",
    "EasyPost": "EZ[AT]K<A>{54}",
    "Shippo": "shippo_(?:live|test)_<H>{40}",
    "Duffel": "duffel_(?:live|test)_[A-Za-z0-9_=-]{43}",
    # Messages and mail
    "Slack": r"xox[abeoprs](?:\.xox[bp])?-<U>{16,}|xapp-[0-9]-<U>{20,}"
    r"|hooks\.slack\.com/(?:services|workflows|triggers)/[A-Za-z0-9/]{40,}",
    "Discord": r"[MNO]<U>{23,25}\.<U>{6}\.<U>{27,38}"
    r"|discord(?:app)?\.com/api/webhooks/[0-9]{17,20}/<U>{60,}",
    "Telegram": "(?:bot)?[0-9]{5,16}:A<U>{34}",
    "Microsoft Teams": r"webhook\.office\.com/webhookb2/[0-9a-f@-]{73}"
    "/IncomingWebhook/<U>{32}/<U>+",
    "Meta": "EAA[A-Z]<A>{90,}",
    "X": "A{21}[A-Za-z0-9%]{70,}",
    "Twilio": "SK<H>{32}",
    "SendGrid": r"SG\.[A-Za-z0-9_=.-]{66,}",
    "Mailgun": "(?:pub)?key-<H>{32}",
    "Mailchimp": "<H>{32}-us[0-9]{1,2}",
    "Brevo": "x(?:key|smtp)sib-<H>{64}-<A>{16}",
    "Resend": "re_<A>{8}_<A>{24}",
    # Work tools
    "Notion": "ntn_[0-9]{11}<A>{35}|secret_<A>{43}",
    "Linear": "lin_(?:api|oauth)_<A>{40,}",
    "Airtable": r"pat<A>{14}\.<H>{64}",
    "Figma": "figd_<U>{40,}",
    "HubSpot": f"pat-(?:na|eu)[0-9]-{_UUID}",
    "Salesforce": r"00D<A>{12}![A-Za-z0-9_.]{80,}",
    "Contentful": "CFPAT-<U>{43}",
    "Typeform": "tfp_[A-Za-z0-9_=.-]{59,}",
    "Dropbox": r"sl\.(?:u\.)?[A-Za-z0-9_=-]{20}[A-Za-z0-9_=-]{110,}",
    "Adobe": "p8e-<A>{32}",
    "Frame.io": "fio-u-[A-Za-z0-9_=-]{64}",
    "Mapbox": r"sk\.eyJ<U>{40,}\.<U>{20,}",
    "MaxMind": "<A>{6}_<A>{29}_mmk",
    "Intra 42": "s-s4t2(?:ud|af)-<H>{64}",
    "SettleMint": "sm_(?:pat|aat|sat)_<A>{16,}",
}


def _spelled_out(formats: str) -> str:
    return re.sub("<([AHUB])>", lambda name: _CLASSES[name[1]], formats)


TOKEN_FORMATS = _spelled_out("|".join(_FORMATS.values()))
# The same, cut down to what is near the fixed part. Long counted repeats would give the automaton
# that reads every text a state for each way in which they can overlap.
_LEADING_REPEAT = re.compile(r"(?<=\|)(?:\[MNO\])?(?:<.>|\[[^\]]+\])\{[\d,]+\}")
_LONG_REPEAT = re.compile(r"(<.>|\])\{(?:[2-9]\d|\d{3})(?:,\d*)?\}(?=\||$|=\{0)")


def _cue(*, from_start: bool) -> str:
    formats = (f"|{each}" for each in _FORMATS.values())
    chosen = "".join(each for each in formats if bool(_LEADING_REPEAT.search(each)) != from_start)
    return _spelled_out(_LONG_REPEAT.sub(r"\1{20}", _LEADING_REPEAT.sub("", chosen)[1:]))


TOKEN_CUE, INNER_TOKEN_CUE = _cue(from_start=True), _cue(from_start=False)

# Anything that begins like a well-known key is redacted, whatever its length.
_STARTS = (
    r"sk-[\w-]{16}",
    r"(?:[sr]k_(?:live|test)|whsec|gh[pousr]|github_pat|npm|nst|hf|gsk|dop_v1|shp(?:at|ss))_\w{16}",
    r"(?:glpat|xox[abeprs]|xapp|xai|pplx|GOCSPX)-[\w-]{10}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"(?:AIza|ya29\.|pypi-AgE|hvs\.|SG\.[\w-]{22}\.)[\w-]{20}",
    r"hooks\.slack\.com/services/T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/\w{16}",
)
TOKEN_STARTS = "|".join(_STARTS)


def _anchor(formats: str) -> str:
    """The formats with a few characters for each long run, which compiles far faster."""
    formats = _LEADING_REPEAT.sub("", f"|{formats}")[1:]
    formats = re.sub(r"\{\d{2,}(?:,\d*)?\}(?=\||$|=\{0,\d\}(?:\||$))", "{10}", formats)
    return _spelled_out(re.sub(r"\{(?!10\})\d{2,}(?:,\d*)?\}", "{4,}", formats))


TOKEN_ANCHORS = tuple(map(_anchor, (*_FORMATS.values(), *_STARTS)))

# `ALGOLIA_KEY=...` names a secret, though `CACHE_KEY=...` does not.
VENDORS = word_set(
    "adafruit adobe adyen airtable algolia alibaba aliyun amplitude anthropic artifactory asana "
    "assemblyai atlassian auth0 aws azure beamer binance bitbucket bitly bittrex braintree brave "
    "browserstack bugsnag cloudflare cloudinary codecov cohere coinbase confluence confluent "
    "contentful coveralls datadog deepgram deepl deepseek discord droneci dropbox elevenlabs etsy "
    "facebook fastly finicity finnhub firebase flickr freshbooks freshdesk gemini github gitlab "
    "gitter gocardless google grafana heroku hetzner honeycomb hubspot infura intercom jfrog jira "
    "klaviyo kraken kucoin launchdarkly linear linkedin linode lob looker mailchimp mailgun "
    "mailjet mapbox mattermost meraki messagebird mistral mixpanel netlify newrelic nexmo ngrok "
    "notion nytimes okta openai openweather opsgenie pagerduty paypal pinecone plaid postmark "
    "privateai pusher rapidapi razorpay rollbar saucelabs sendbird sendgrid sentry serpapi serper "
    "shodan shopify slack snyk sonar splunk spotify square squarespace stripe sumo sumologic "
    "supabase telegram travis trello twilio twitch twitter typeform vercel virustotal vonage "
    "vultr wandb weaviate yandex yelp youtube zendesk zoom"
)
