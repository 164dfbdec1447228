"""What `gc` and `rm` show and ask."""

import spotrun
from spotrun.cli import output
from spotrun.errors import CloudError, SpotrunError
from spotrun.report.spending import deletion_view, saving
from spotrun.report.tables import leftovers_table
from spotrun.report.wording import counted


def clean(*, ask: bool, dry_run: bool, as_json: bool) -> None:
    screen = output.console(stderr=as_json)

    def confirm(found: list[spotrun.Leftover]) -> bool:
        output.show(leftovers_table(found), "", on=screen)
        return not dry_run and (not ask or output.confirm(screen, "Remove these?", "remove them"))

    found = spotrun.gc(confirm=confirm)
    removed = sum(each.removed for each in found)
    outcome = f"Removed {removed} of {counted(len(found), 'leftover')}."
    output.say(outcome if found else "Nothing is left behind.", stderr=as_json)
    if as_json:
        output.print_json([each.to_json() for each in found])
    if errors := [f"{each.id}: {each.error}" for each in found if each.error]:
        raise CloudError("\n".join(errors))


def remove(sweep: str, keep_best: int | None, *, ask: bool, as_json: bool) -> None:
    screen = output.console(stderr=as_json)
    said: list[str] = []

    def confirm(planned: spotrun.Deletion) -> bool:
        said.extend(planned.notes)
        if not planned.files and not planned.data_bytes:
            said.clear()
            return True
        output.show(deletion_view(planned), "", on=screen)
        return not ask or output.confirm(screen, "Delete these for good?", "delete them")

    done = spotrun.rm(sweep, keep_best=keep_best, confirm=confirm)
    if not done.removed:
        raise SpotrunError("Nothing was deleted.")
    if done.files or done.data_bytes:
        output.say(f"Removed the files of {done.sweep}, saving {saving(done)}.", stderr=as_json)
    else:
        output.say(f"{done.sweep} has nothing more to delete.", stderr=as_json)
    for note in done.notes:
        if note not in said:
            output.say(f"Note: {note}", stderr=as_json)
    if as_json:
        output.print_json(done.to_json())
