"""Write the table of docs/settings.md from the settings themselves."""

from pathlib import Path

from rkagent_server.settings import Settings, choices_of, flag_of

PAGE = Path(__file__).resolve().parents[1] / "docs" / "settings.md"
HEAD = "| Flag | Default | Meaning |\n|---|---|---|\n"


def page_with_current_table():
    rows = []
    for name, field in Settings.model_fields.items():
        default = "" if field.default in (None, [], {}) else f"`{str(field.default).lower()}`"
        choices = ", ".join(f"`{choice}`" for choice in choices_of(field))
        meaning = ". ".join(filter(None, (field.description, choices and f"One of {choices}")))
        rows.append(f"| `{flag_of(name)}` | {default} | {meaning} |\n")
    return PAGE.read_text().partition(HEAD)[0] + HEAD + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page_with_current_table())
