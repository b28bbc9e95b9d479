"""The verbs of `import sparring`. Each takes `home` (the store) and `config` (a `Config` or the path of one)."""

from sparring.api.browsing import checkout, exec, export_artifact, show, tasks, workspace
from sparring.api.judging import grade, grade_predictions, verify
from sparring.api.machine import Diagnosis, EnvironmentUse, doctor, env, remove_env
from sparring.api.making import forge, gaps, validate
from sparring.config import Config
from sparring.errors import InputError, MachineError, SparringError
from sparring.forge.driver import Forged
from sparring.progress import Progress
from sparring.records import Gap, Task, Validation, Verdict, Verification
from sparring.referee.predictions import Problem, Scores

__all__ = [
    "Config",
    "Diagnosis",
    "EnvironmentUse",
    "Forged",
    "Gap",
    "InputError",
    "MachineError",
    "Problem",
    "Progress",
    "Scores",
    "SparringError",
    "Task",
    "Validation",
    "Verdict",
    "Verification",
    "checkout",
    "doctor",
    "env",
    "exec",
    "export_artifact",
    "forge",
    "gaps",
    "grade",
    "grade_predictions",
    "remove_env",
    "show",
    "tasks",
    "validate",
    "verify",
    "workspace",
]
