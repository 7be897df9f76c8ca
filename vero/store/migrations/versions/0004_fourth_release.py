"""Tables and columns added since the third release."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "deleted_jobs",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("uid", sa.String(), nullable=False),
        sa.Column("task_digests", sa.JSON(), nullable=False),
        sa.Column("verdict", sa.String(), nullable=True),
    )
    op.add_column("campaigns", sa.Column("team", sa.JSON(), nullable=True))
    op.add_column("campaigns", sa.Column("origin", sa.JSON(), nullable=True))
    op.add_column("experiments", sa.Column("member", sa.String(), nullable=True))
    op.add_column("calls", sa.Column("member", sa.String(), nullable=True))
    op.add_column("steps", sa.Column("member", sa.String(), nullable=True))
    op.add_column("steps", sa.Column("round", sa.Integer(), nullable=True))
    op.add_column("campaigns", sa.Column("halt", sa.JSON(), nullable=True))
    op.create_table(
        "checks",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("uid", sa.String(), nullable=False, unique=True),
        sa.Column("runner", sa.String(), nullable=True),
        sa.Column("heartbeat_at", sa.Float(), nullable=False),
        sa.Column("stop_requested", sa.Boolean(), nullable=False),
        sa.Column("finished_at", sa.Float(), nullable=True),
        sa.Column("halt", sa.JSON(), nullable=True),
        sa.Column(
            "base_id", sa.Integer(), sa.ForeignKey("experiments.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column(
            "change_id", sa.Integer(), sa.ForeignKey("experiments.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("revision", sa.String(), nullable=False),
        sa.Column("rules", sa.JSON(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=True),
    )
