"""The list of commands. It imports nothing, so that `sparring --help` is instant."""

COMMANDS = {
    "making": {
        "forge": "Inject bugs until each source has N verified tasks.",
        "validate": "Check a bug's five files, and store its task.",
        "gaps": "List changes to the code that no test notices.",
    },
    "mining": {
        "mine": "Make verified tasks from real commits or pull requests.",
        "mark": "Set a task aside as a known exception.",
    },
    "browsing": {
        "tasks": "List the stored tasks.",
        "show": "Show a task, or replay an episode.",
        "checkout": "Write what a solver sees into a folder.",
        "exec": "Run a command where a solver would.",
    },
    "judging": {
        "grade": "Judge a patch, or a file of predictions.",
        "verify": "Repeat every claim of the tasks, cold.",
    },
    "playing": {
        "play": "Let a model inject bugs and solve them.",
        "solve": "Let a model try stored tasks.",
        "episodes": "List the stored episodes.",
        "summary": "Rank models, strategies and prompts.",
        "prompts": "Write the prompt templates, to edit.",
    },
    "training": {
        "train": "Train one model as both injector and solver.",
        "eval": "Give a model's resolve rate on held-out tasks.",
    },
    "machine": {
        "env": "List or remove environments.",
        "doctor": "Say what this machine lacks.",
    },
}
"""By the module that defines them."""


def overview() -> str:
    groups = ("\n".join(f"  {name:10}{text}" for name, text in group.items()) for group in COMMANDS.values())
    return "\n\n".join(
        [
            "Usage: sparring COMMAND",
            "Turn a repository into verified bug-fixing tasks, and referee the patches.",
            *groups,
            "`sparring COMMAND --help` has a command's options, and `sparring --version` the version.\n"
            "Start with: sparring forge pypi:sqlparse -n 20",
        ]
    )
