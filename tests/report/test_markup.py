from zoo.report.markup import latex, markdown

TABLES = [("50% of a_b", [["method", "fog"], ["<b>|[x]", "↓1.0 ±0.2"], ["\\input{x}\n", "2.0"]])]


def test_markdown_keeps_its_columns_and_users_text():
    assert markdown(TABLES).splitlines() == [
        "### 50% of a_b",
        "",
        "| method | fog |",
        "|---|--:|",
        r"| \<b\>\|\[x\] | ↓1.0 ±0.2 |",
        r"| \\input{x}  | 2.0 |",
    ]


def test_latex_runs_no_command_of_the_users():
    lines = latex(TABLES).splitlines()
    assert r"\caption{50\% of a\_b}" in lines and r"\begin{tabular}{lr}" in lines
    assert r"\textless{}b\textgreater{}\textbar{}{[}x] & $\downarrow$1.0 $\pm$0.2 \\" in lines
    assert r"\textbackslash{}input\{x\}  & 2.0 \\" in lines
