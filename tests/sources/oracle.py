"""Run in the official harnesses' environment: prints the image and test command that they give each row."""

import json
import sys

from swebench.harness.constants import MAP_REPO_VERSION_TO_SPECS
from swebench.harness.log_parsers import MAP_REPO_TO_PARSER
from swebench.harness.test_spec import test_spec
from swesmith.profiles import registry

# These fetch requirements from GitHub to build an image, which plays no part here.
test_spec.make_env_script_list = test_spec.make_repo_script_list = lambda *_: []

for row in map(json.loads, sys.stdin):
    if row["repo"].startswith("swesmith/"):
        profile = registry.get(row["repo"].split("/")[1])
        found = {"image": profile.image_name, "command": profile.get_test_cmd(row)[0].split("testbed; ")[-1]}
    else:
        spec = test_spec.make_test_spec(row, namespace="swebench")
        lines = spec.eval_script_list
        found = {
            "image": spec.instance_image_key,
            "command": lines[lines.index(": '>>>>> Start Test Output'") + 1],
            "install": MAP_REPO_VERSION_TO_SPECS[row["repo"]][row["version"]]["install"],
            "parser": MAP_REPO_TO_PARSER[row["repo"]].__name__.removeprefix("parse_log_"),
            "eval_script": spec.eval_script,
        }
    print(json.dumps(found))
