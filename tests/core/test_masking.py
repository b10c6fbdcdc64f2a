import json
import shlex
import sqlite3
from contextlib import closing

import pytest

from perfscope.core.masking import mask_command
from perfscope.core.run import Run, RunInfo
from perfscope.core.runfile import RunWriter, load_info, load_run, save_run

COMMAND = ("python", "train.py", "--hf-token", "hunter2")
MASKED = (*COMMAND[:-1], "***")


@pytest.mark.parametrize(
    "line",
    [
        "train.py --token {} --lr 3",
        "train.py --hub_token={} --apiKey {} -password {}",
        "env WANDB_API_KEY={} AWS_SECRET_ACCESS_KEY={} PGPASSWORD={} python train.py",
        "train.py +logger.wandb.key={} --env=HF_TOKEN={}",
        "train.py --db postgres://me:{}@db/runs --repo https://{}@git.example/x",
        "train.py 'https://data.example/x?rows=5&sig={}&access_token={}'",
        "curl -H 'Authorization: Bearer {}' -H 'X-Api-Key: {}' -u me:{}",
        "bash -c 'HF_TOKEN={} python train.py --password \"{}\" --steps 5; echo done'",
        """train.py --config '{{"api_key": "{}", "lr": 3}}'""",
    ],
)
def test_secrets_are_masked_and_the_rest_is_kept(line):
    masked = mask_command(shlex.split(line.format(*["hunter2"] * 3)))
    assert masked == tuple(shlex.split(line.format(*["***"] * 3)))
    assert mask_command(masked) == masked


@pytest.mark.parametrize(
    "secret", ["hf_" + "aB3" * 12, "sk-proj-" + "aB3" * 12, "ghp_" + "aB3" * 12, "AKIA" + "A" * 16]
)
def test_a_well_known_token_needs_no_name(secret):
    assert mask_command(["run", secret, f"-t={secret}"]) == ("run", "***", "-t=***")


def test_a_password_is_masked_whole():
    assert mask_command(["--password=a b&c;d", "x://me:p@ss@host"]) == ("--password=***", "x://me:***@host")
    assert mask_command(["sh", "-c", f"wandb login {'a1' * 20} && go"])[-1] == "wandb login *** && go"


def test_ordinary_options_are_left_alone():
    command = shlex.split(
        "python -u train.py --max-tokens 512 --tokenizer gpt2 --eos_token '</s>' --pad-token-id 0 --text-key body "
        "--use_auth_token --bf16 --token=True --token-file t.txt --num_key_value_heads 8 --out hf_models/task-1 "
        "--url http://host:80/a@b --passes 2"
    )
    assert mask_command(command) == tuple(command)


def test_no_run_file_holds_a_secret(tmp_path):
    save_run(Run(info=RunInfo(command=COMMAND)), tmp_path / "saved")
    with RunWriter(tmp_path / "unfinished", RunInfo(command=COMMAND)) as writer:
        writer.append(Run())
    for name in ("saved", "unfinished"):
        assert b"hunter2" not in (tmp_path / name).read_bytes()
        assert load_info(tmp_path / name).command == MASKED


def test_a_file_that_holds_one_does_not_show_it(tmp_path):
    save_run(Run(), tmp_path / "old")
    with closing(sqlite3.connect(tmp_path / "old")) as database, database:
        database.execute("UPDATE info SET document = ?", (json.dumps({"command": COMMAND}),))
    assert load_run(tmp_path / "old").info.command == load_info(tmp_path / "old").command == MASKED
