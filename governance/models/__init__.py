from governance.models.closings import Closing
from governance.models.movements import Movement
from governance.models.plans import Change, Plan
from governance.models.requests import BudgetRequest, Comment, Round

__all__ = ["BudgetRequest", "Change", "Closing", "Comment", "Movement", "Plan", "Round"]
