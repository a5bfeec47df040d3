from zoo.pages.markup import Bold, Sheet, latex, markdown

ROWS = [["method", "fog"], ["<b>|[x]", "↓1.0 ±0.2"], ["\\input{x}\n", "2.0"]]
TABLES = [Sheet("50% of a_b", ROWS)]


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


def test_only_the_reports_own_bold_is_bold():
    sheets = [Sheet("", [["method", "fog"], ["**a**", Bold("2.0")]], ["bold is best", "a_b"])]
    assert r"| \*\*a\*\* | **2.0** |" in markdown(sheets)
    assert r"{*}{*}a{*}{*} & \textbf{2.0}" in latex(sheets)
    assert r"Bold is best; a\_b.}" in latex(sheets)


def test_a_table_wider_than_a_page_goes_on_in_another():
    numbers = [f"{number}.0" for number in range(10, 40)]
    text = latex([Sheet("wide", [["method", *"x" * 30], ["tent", *numbers]])])
    assert text.count(r"\begin{table}") == text.count("tent &") == 3
    assert all(text.count(number) == 1 for number in numbers)
