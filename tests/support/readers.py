"""Fresh solvers that read an exported file. Each says whether it has a solution."""

import cvc5
import highspy
import pyscipopt
import z3


def by_z3(path):
    solver = z3.Solver(ctx=z3.Context())
    solver.from_file(str(path))
    return {"sat": True, "unsat": False}[str(solver.check())]


def by_cvc5(path):
    terms = cvc5.TermManager()
    solver, symbols = cvc5.Solver(terms), cvc5.SymbolManager(terms)
    solver.setOption("strict-parsing", "true")
    parser = cvc5.InputParser(solver, symbols)
    parser.setFileInput(cvc5.InputLanguage.SMT_LIB_2_6, str(path))
    said = ""
    while not (command := parser.nextCommand()).isNull():
        said += command.invoke(solver, symbols)
    return {"sat": True, "unsat": False}[said.strip()]


def scip_model(path):
    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(path))
    return model


def by_scip(path):
    model = scip_model(path)
    model.optimize()
    return {"optimal": True, "infeasible": False}[model.getStatus()]


def highs_model(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    return highs


def by_highs(path):
    highs = highs_model(path)
    highs.run()
    return {"Optimal": True, "Infeasible": False}[highs.modelStatusToString(highs.getModelStatus())]


# For each suffix and encoding, who can read it. HiGHS has no SOS1.
READERS = {
    (suffix, encoding): (by_z3, by_cvc5) if suffix == "smt2" else (by_scip,) + (by_highs,) * (encoding != "reluplex")
    for suffix in ("smt2", "lp", "mps")
    for encoding in ("reluplex", "big-m", "lp")
}
