from portal.pages.common.forms import Form, reason_field


class CloseForm(Form):
    reason = reason_field("It is kept in the ledger and the audit log.", required=True)
