"""SKILL.md as people write it."""

import pytest

from bot.features.skills.loader import find_skills

MEANT = "Review code. Use when: asked"


def skills_in(folder, text):
    (folder / "review").mkdir()
    (folder / "review/SKILL.md").write_text(text)
    return {name: skill.description for name, skill in find_skills([folder]).items()}


@pytest.mark.parametrize(
    "front",
    [
        f'description: "{MEANT}"\nargument-hint: [file] [format]',
        f"argument-hint: <file> | *\nallowed-tools: Bash(git add:*), @scope\ndescription: {MEANT}",
        "description: Review code.\n  Use when: asked\nname: review",
        "description:\n  Review code. Use\n  when: asked",
        "description: Review code.\nUse when: asked",
        "description: Review code.\n\tUse when: asked\nmetadata:\n\tdescription: another",
        "description: >-\n  Review code.\n  Use when: asked\nglobs: **/*.py",
        "description: |\nReview code.\nUse when: asked",
        'description: "Review code. Use\nwhen: asked"',
        f"# A comment\nName: review # short\nDescription:{MEANT}  \n\nlicense: {{",
        f'{{"name": "review", "description": "{MEANT}"}}',
        f"  name: 'review'\n  description: '{MEANT}'",
    ],
)
def test_front_matter_is_read_whether_or_not_it_is_valid_yaml(tmp_path, front):
    assert skills_in(tmp_path, f"---\n{front}\n---\nBody.") == {"review": MEANT}


@pytest.mark.parametrize(
    "text", ["Post in #ops, see #12", '"Review" means: read', "[Beta] Review it", "`git` helper: 100%", "*Only* code"]
)
def test_a_description_keeps_the_characters_that_yaml_gives_a_meaning(tmp_path, text):
    assert skills_in(tmp_path, f"\n---\ndescription: {text}\n---") == {"review": text}


@pytest.mark.parametrize(("written", "name"), [("Code Review", "Code-Review"), ("../git:review", "git-review")])
def test_a_name_becomes_fit_for_a_folder(tmp_path, written, name):
    assert skills_in(tmp_path, f"---\nname: {written}\ndescription: Reviews.\n---\n") == {name: "Reviews."}


@pytest.mark.parametrize(
    "text", ["---\nname: review\n---\n", "---\ndescription: Never closed.\n", "---\ndescription:\n---"]
)
def test_a_skill_with_no_description_is_left_out(tmp_path, text):
    assert not skills_in(tmp_path, text)
