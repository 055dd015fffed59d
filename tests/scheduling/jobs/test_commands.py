import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from budgets.errors import Refusal
from portal.job_input import parse_command
from scheduling.jobs import submission
from scheduling.jobs.spec import JobRequest
from scheduling.models import Job


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("cd x; cmd >log", "“;”"),
        ("train >log", "“>”"),
        ("train 2>&1", "“>&”"),
        ("train|tee", "“|”"),
        ("train&", "“&”"),
        ("train --out $HOME/runs", "“$HOME”"),
        ('train --out "${HOME}/runs"', "“${HOME”"),
        ("train `date`", "“`”"),
        ("train ~/data", "“~”"),
        ("train data/*.tar", "“*”"),
        ("train # the small one", "“#”"),
        ("prepare\ntrain", "second line"),
        ("source env.sh", "“source” is not a program"),
        ("SEED=1 train", "Set SEED in the job's environment"),
    ],
)
def test_what_only_a_shell_would_understand_is_refused_by_name(text, named):
    with pytest.raises(Refusal, match=re.escape(named)):
        parse_command(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('bash -c "cd $HOME; train >log"', ["bash", "-c", "cd $HOME; train >log"]),
        ("bash -c 'a \\\r\nb\r\nc'", ["bash", "-c", "a \\\nb\nc"]),
        ("train \\\r\n a\r\n  --b", ["train", "a", "--b"]),
        ("train ~dropout a=[1,2] --files=*.tar a#b", ["train", "~dropout", "a=[1,2]", "--files=*.tar", "a#b"]),
        ('find . -exec x {} \\; "\\$5"', ["find", ".", "-exec", "x", "{}", ";", "$5"]),
        ("'/opt/my tools/train'", ["/opt/my tools/train"]),
    ],
)
def test_quoted_syntax_and_what_a_shell_would_leave_alone_reach_the_program(text, words):
    assert parse_command(text) == words


@given(st.lists(st.text(" \n\\'\"$;*#~=a{}", max_size=6), max_size=4))
def test_a_command_reads_back_as_it_is_shown(arguments):
    assert parse_command(shlex.join(["train", *arguments])) == ["train", *arguments]


def warnings(lab, **details):
    return submission.quote(actor=lab.researcher, request=JobRequest(**details)).notes


def test_a_list_of_words_is_held_to_the_same_rule(lab):
    with pytest.raises(Refusal, match="is not a program"):
        lab.submit(command=["cd x; cmd >log"])
    assert "“&&” is passed to the program" in warnings(lab, command=["prepare", "&&", "train"])[0]
    assert "“python train.py” is taken for the name of a program" in warnings(lab, command=["python train.py"])[0]


@pytest.mark.parametrize(
    ("details", "named"),
    [
        ({"sweep": {"LR": ["1"]}, "command": ["t", "{LR}", "{lr}"]}, "{lr}. Did you mean {LR}"),
        ({"sweep": {"rate": ["1"]}, "command": ["t", "--lr={lr}"]}, "{lr}. Did you mean {rate}"),
        ({"sweep": {"lr": ["1"]}, "command": ["sh", "-c", "t { lr }"]}, "{ lr }. Did you mean {lr}"),
        ({"sweep": {"seed": ["1"]}, "command": ["t", "{seed}"], "name": "{sed}"}, "{sed}. Did you mean {seed}"),
        ({"copies": 2, "command": ["t", "{idx}"]}, "{idx}. Did you mean {index}"),
        ({"sweep": {"LR": ["1"]}, "environment": {"LR": "2"}}, "LR is both swept and set"),
    ],
)
def test_a_mistyped_placeholder_is_refused_by_name(lab, details, named):
    with pytest.raises(Refusal, match=re.escape(named)):
        lab.submit(**details)


def test_braces_that_belong_to_the_command_stay(lab):
    own = ["${LR}", "${HOME}", "{}", "{0..9}", '{"a": 1}', "{{x}}", "{print $1}", "{epoch}-{loss:.2f}"]
    details = {"sweep": {"LR": ["1"], "lr": ["2"]}, "command": ["t", "{LR}{lr}", "{=LR}", *own]}
    assert warnings(lab, **details) == ["{epoch} is passed on as it is, because it is not swept."]
    lab.submit(**details)
    assert Job.objects.get().command == ["t", "12", "{LR}", *own]


def test_a_placeholder_that_nothing_will_fill_in_is_warned_of(lab):
    assert "{lr} is passed on as it is" in warnings(lab, command=["t", "--lr", "{lr}"])[0]
    assert "only in the name and the command" in warnings(lab, copies=2, environment={"RUN": "run-{index}"})[0]
