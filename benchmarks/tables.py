"""Markdown tables, printed as their rows are measured."""


def print_row(*cells: object, header: bool = False) -> None:
    print(f"| {' | '.join(map(str, cells))} |" + (f"\n{'|---' * len(cells)}|" if header else ""), flush=True)
