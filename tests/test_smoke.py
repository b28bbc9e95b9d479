import sparring


def test_solutions_resolve_and_empty_patches_do_not(tasks):
    for task in tasks:
        assert sparring.grade(task, task.solution).reason == "resolved"
        assert sparring.grade(task, "").still_failing == task.fail_to_pass
    assert [result.problems for result in sparring.verify()] == [[]] * len(tasks)
