"""Made-up secrets in everyday places, and honest code that looks like them.

The values are drawn when a test runs, so that no scanner takes this file for a leak.
"""

import base64
import random
import string

ALNUM = string.ascii_letters + string.digits
HEX = "0123456789abcdef"


def secrets(seed):
    """Pairs of a text and the secret in it."""
    chance = random.Random(seed)

    def draw(length, alphabet=ALNUM):
        return "".join(chance.choices(alphabet, k=length))

    def url_safe(length):
        return draw(length - 1, ALNUM + "-_") + draw(1)

    def encoded(length):
        return base64.b64encode(chance.randbytes(length)).decode()

    def password():
        word = chance.choice(["Winter", "Tr0ub4dor", "blueHeron", "Maple", "k1ngfisher"])
        return word + chance.choice("!#*-") + str(chance.randrange(400, 9999))

    def uuid():
        return "-".join(draw(length, HEX) for length in (8, 4, 4, 4, 12))

    def armoured(kind, separator="\n"):
        lines = [f"-----BEGIN {kind}-----", encoded(48), encoded(48), encoded(10), f"-----END {kind}-----"]
        return separator.join(lines)

    tokens = [
        *(prefix + draw(48) for prefix in ("sk-", "gsk_", "xai-", "pplx-", "sk_live_", "rk_live_", "whsec_", "ntn_")),
        *(prefix + draw(36) for prefix in ("ghp_", "gho_", "ghs_", "npm_", "hf_", "r8_", "tvly-", "lin_api_", "hvs.")),
        *(
            prefix + url_safe(80)
            for prefix in ("sk-ant-api03-", "sk-proj-", "nvapi-", "github_pat_", "ya29.", "pypi-AgE")
        ),
        *(prefix + draw(32, HEX) for prefix in ("dapi", "shpat_", "key-", "SK", "sk-or-v1-", "dop_v1_", "lsv2_pt_")),
        *(prefix + url_safe(28) for prefix in ("glpat-", "GOCSPX-", "dckr_pat_")),
        "AKIA" + draw(16, string.ascii_uppercase + "234567"),
        "AIza" + url_safe(35),
        f"xoxb-{draw(12, string.digits)}-{draw(12, string.digits)}-{draw(24)}",
        f"SG.{url_safe(22)}.{url_safe(43)}",
        f"{draw(10, string.digits)}:AA{url_safe(33)}",
        f"eyJ{url_safe(33)}.eyJ{url_safe(400)}.{url_safe(43)}",
        f"M{draw(25)}.{draw(6)}.{url_safe(38)}",
        f"{draw(3)}8Q~{url_safe(34)}",
        "AGE-SECRET-KEY-1" + draw(58, "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L"),
        armoured("RSA PRIVATE KEY"),
        armoured("PRIVATE KEY", "\\n"),
        armoured("OPENSSH PRIVATE KEY", "\n+"),
        armoured("PGP PRIVATE KEY BLOCK", "\n    12\t"),
        base64.b64encode(armoured("EC PRIVATE KEY").encode()).decode(),
    ]
    placed = [
        ("postgres://app:@@@db.internal:5432/app", password()),
        ("DATABASE_URL=mysql+pymysql://root:@@@10.0.0.4/shop", draw(14)),
        ("mongodb+srv://svc:@@@cluster0.invalid/test", "p%40" + draw(9)),
        ("redis://:@@@cache:6379/0", draw(20)),
        ("amqp://worker:@@@broker//", "marmalade"),
        ("git clone https://oauth2:@@@git.invalid/a/b.git", url_safe(20)),
        ("origin\thttps://@@@git.invalid/a/b.git (fetch)", draw(40, HEX)),
        ("jdbc:postgresql://db/app?user=app&password=@@&ssl=true", draw(12)),
        ("GET /v1/maps?key=@@&zoom=3", draw(32)),
        ("https://a.invalid/c/b?sv=2022-11-02&sig=@@", draw(43) + "%3D"),
        ("https://hooks.slack.com/services/@@", f"T{draw(8).upper()}/B{draw(8).upper()}/{draw(24)}"),
        ("https://discord.com/api/webhooks/@@", f"{draw(18, string.digits)}/{url_safe(68)}"),
        ("API_KEY=@@", draw(20)),
        ("export SECRET_KEY='@@'", draw(50, string.ascii_lowercase + string.digits + "!@#%^&*(-_=+)")),
        ("POSTGRES_PASSWORD=@@", password()),
        ("      - MYSQL_ROOT_PASSWORD=@@", "marmaladesky"),
        ("PGPASSWORD=@@ psql -h db", draw(12)),
        ("DB_PASS=@@", password()),
        ("WANDB_API_KEY=@@", draw(40, HEX)),
        ("HEROKU_API_KEY=@@", uuid()),
        ("OPENAI_API_KEY_2=@@", url_safe(24)),
        ("SECRET_KEY_BASE=@@", draw(128, HEX)),
        ("MAPS_KEY=@@", draw(32)),
        ("JWT_SECRET=@@", encoded(32)),
        ("AWS_SESSION_TOKEN=@@", encoded(600)),
        ("ENV NPM_TOKEN @@", uuid()),
        ("aws_secret_access_key = @@", encoded(30)),
        ("aws configure set aws_secret_access_key @@", encoded(30)),
        ('{"AccessKeyId": "x", "SecretAccessKey": "@@"}', encoded(30)),
        ('{"auths": {"registry.invalid": {"auth": "@@"}}}', encoded(25)),
        ("{'client_secret': '@@', 'scope': 'all'}", url_safe(24)),
        ('client = Client(api_key="@@")', url_safe(24)),
        ('connect(host="db", password="@@")', password()),
        ('password = "@@"', "correct-horse-battery-staple"),
        ('api_key: str = "@@"', draw(24)),
        ('os.environ["X_API_KEY"] = "@@"', draw(18)),
        ('os.getenv("SERVICE_TOKEN", "@@")', draw(32)),
        ('const apiKey = "@@";', draw(32, HEX)),
        ('accessToken := "@@"', draw(30)),
        ("'db_password' => '@@',", password()),
        ('requests.get(url, auth=("svc", "@@"))', draw(16) + "7"),
        ('SMTP_PASSWORD="@@"', " ".join(draw(4, string.ascii_lowercase) for _ in range(4))),
        ("CREATE USER app WITH PASSWORD '@@';", password()),
        ("app:@@@tcp(db:3306)/shop", password()),
        ("wandb login @@", draw(40, HEX)),
        ('#define API_KEY "@@"', draw(24)),
        ("API_KEY_BILLING=@@", draw(24)),
        ("SECRET_KEY = (\n    '@@'\n)", draw(40)),
        ("DB_PASSWORD=@@", f"{draw(4)}$;{draw(3)}<{draw(3)}(7"),
        ("spring.datasource.password=@@", password()),
        ("db:\n  password: @@\n  port: 5432", password()),
        ("- name: API_TOKEN\n  value: @@", draw(28)),
        ("<password>@@</password>", password()),
        ('<add key="ApiKey" value="@@" />', uuid()),
        ("Server=db;User Id=sa;Password=@@;", password()),
        ("AccountName=a;AccountKey=@@;EndpointSuffix=b", encoded(64)),
        ("//registry.invalid/:_authToken=@@", uuid()),
        ("machine git.invalid login me password @@", draw(16)),
        ("requirepass @@", draw(20)),
        ('curl -H "x-api-key: @@" localhost', draw(24)),
        ("Ocp-Apim-Subscription-Key: @@", draw(32, HEX)),
        ("PRIVATE-TOKEN: @@", url_safe(20)),
        ("Authorization: Bearer @@", url_safe(26)),
        ("Authorization: Basic @@", encoded(22)),
        ('headers = {"Authorization": "Token @@"}', draw(40, HEX)),
        ("Cookie: theme=dark; sessionid=@@", draw(32, string.ascii_lowercase + string.digits)),
        ("curl -s -u deploy:@@ localhost", password()),
        ("mysql -u root -p@@ shop", password()),
        ("sshpass -p '@@' ssh host", password()),
        ("docker login -u me -p @@", draw(18)),
        ("redis-cli -h cache -a @@ ping", draw(18)),
        ("tool --api-key @@ --verbose", draw(24)),
        ("tool --password=@@", password()),
        ('const token = process.env.API_TOKEN || "@@";', draw(32, HEX)),
        ('const API_KEY: &str = "@@";', draw(32, HEX)),
        ('var jwtKey = []byte("@@")', draw(40, HEX)),
        ('["serve", "--token", "@@"]', draw(32, HEX)),
        ("api_key: >-\n  @@", draw(40, HEX)),
        ("| API_TOKEN | @@ |", draw(32, HEX)),
        ("INFO Using API key: @@", uuid()),
        ('gemini_key = "@@"', draw(30) + "7qK2zX"),
        ("$ echo $API_TOKEN\n@@", draw(34) + "7qK2zX"),
        ('{"username":"me","key":"@@"}', draw(32, HEX)),
        ('variable "db_password" {\n  default = "@@"\n}', password()),
        ('<property name="db.password">@@</property>', password()),
        ('source.setPassword("@@");', password()),
        ('get(url, auth=("me", "@@"))', password()),
        ("**Password:** @@", password()),
        ("echo 'root:@@' | chpasswd", password()),
        ("echo @@ | docker login -u me --password-stdin", draw(20)),
        ("db:5432:shop:app:@@", password()),
        ('curl -X POST \\\n  -u "api:@@" \\\n  localhost', draw(24)),
        ("+machine git.invalid\n+  login me\n+  password @@", draw(16)),
        (r'curl -d "{\\\"password\\\": \\\"@@\\\"}"', password()),
        ("&quot;api_key&quot;: &quot;@@&quot;", draw(32, HEX)),
        ("DB_\x1b[01;31m\x1b[KPASS\x1b[m\x1b[KWORD=@@", password()),
        ("\x1b[1;31mghp_\x1b[m@@", draw(36)),
        ("k.pem:1:-----BEGIN " + "PRIVATE KEY-----\nk.pem:2:@@\nk.pem:3:" + encoded(48), encoded(48)),
        (f"@@\n{encoded(48)}\n{encoded(10)}\n-----END " + "PRIVATE KEY-----", encoded(48)),
        ("The API key is @@.", draw(32, HEX)),
        ("\x1b[32m@@\x1b[0m", "ghp_" + draw(36)),
        ("\x1b[01;31m\x1b[KAPI_KEY\x1b[m\x1b[K=@@", draw(24)),
        ('\x1b[34;1m"token"\x1b[0m: \x1b[0;32m"@@"\x1b[0m', draw(24)),
    ]
    return [(f"found {token} there", token) for token in tokens] + [
        (text.replace("@@", value, 1), value) for text, value in placed
    ]


HONEST = [
    "commit 3f786850e387550fdab836ed7e6dc881de23001b",
    f"sha256:{'ab12' * 16}",
    "flask-sqlalchemy-is-a-package-with-a-very-long-name hf_hub_download(repo_id)",
    '<div class="sk-toggleable__label-arrow sk-estimator-doc-link-fitted">',
    "api_key = os.environ['OPENAI_API_KEY']; ACCESS_TOKEN = get_the_access_token_from_the_keyring()",
    "AUTH_TOKEN = OAuth2AuthorizationCodeBearerTokenProvider",
    "AKIA" + "IOSFODNN7EXAMPLE",
    'if text.startswith("-----BEGIN PRIVATE KEY-----"):\n    parse(text)',
    "User.objects.create_user(username='u', password='testpass123')",
    "login(password=password1, token=self.token2)",
    "password = form.cleaned_data['password1']",
    "def check(password: str, token: Optional[Token2] = None):",
    "SECRET_KEY = 'test-secret-key'",
    "PASSWORD_HASHERS = ['django.contrib.auth.hashers.PBKDF2PasswordHasher']",
    "password_field = 'new_password2'",
    "API_KEY=your-api-key-here",
    "API_KEY=${API_KEY} DB_PASSWORD=$DB_PASSWORD TOKEN={{ token }}",
    "OPENAI_API_KEY=sk-" + "x" * 40,
    "POSTGRES_PASSWORD=postgres",
    "postgres://user:password@localhost:5432/db https://{user}:{token}@host",
    "http://localhost:8000/users/me@home",
    "sorted(rows, key=lambda row: row.key); cache_key = 'a3f9c2d41b7e8f60a3f9c2d41b7e8f60'",
    "eos_token = '<|im_end|>'; max_token = 100000; token = tokens[0]",
    "PWD=/testbed OLDPWD=/root/project2",
    "private_key = '/etc/ssl/private/server2.pem'",
    "tests/test_auth.py::test_token_sha256 PASSED",
    "mkdir -p build/output2 && docker run -p 8080:8080 image",
    "GPG_KEY=" + "A035C8C19219BA82" * 2,
    "Authorization: Bearer <token>",
    "http://user:pass:word@proxy.invalid:8080",
    "auth = HTTPProxyAuth(user, password); cls_token=cls_token,",
    "PASS: retries=0",
    "q_pass = query[:, :, self.rotary_dim :]",
    "def connect(password: dict[str, str], secret: str = Field(min_length=1, max_length=9)):",
    "secret: Uint8Array; privateKey: X25519PrivateKey; let secret = Sha256::digest(&bytes);",
    "ModulePass::doFinalization(M); secret = state->extSecret; my $pwd = $ftp->pwd;",
    "struct CoroEarlyPass : PassInfoMixin<CoroEarlyPass> {",
    "#define CKO_SECRET_KEY 0x00000004UL",
    '"next-auth": "5.0.0-beta.25", "registry-auth-token": "^5.0.1-beta2",',
    'password = r"^(?=.*[A-Z])(?=.*[0-9]).{8}$"',
    "http://localhost:8080?email=me@host.invalid",
    "secret: my-app-tls-v2",
    "check_token(user)  # RemovedInDjango40Warning",
    "from transformers import AutoTokenizer, MiMoV2FlashForCausalLM",
    '{"token": null, "commit": "3f786850e387550fdab836ed7e6dc881de23001b"}',
    '{"public_key": "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0ea", "next_token": "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eb"}',
]
