# One pod for each file in tasks/. See docs/many-runs.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent-tasks
spec:
  completionMode: Indexed
  completions: 20 # the number of tasks
  parallelism: 5
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: task
          image: agent-tasks # yours: stockade, the agent, git, your toolchain, and a checkout at /project that user 1000 owns
          workingDir: /project
          command: [bash, -euc]
          args:
            - |
              tasks=(tasks/*.md)
              ci/run-task /out "$(basename "${tasks[JOB_COMPLETION_INDEX]}" .md)" claude --permissions allow-all \
                  --setup 'npm ci' --setup-host @npm --check 'npm test' --frozen /test
          envFrom:
            - secretRef:
                name: agent-keys # ANTHROPIC_API_KEY and SIGNING_KEY
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          resources:
            limits:
              cpu: "2"
              memory: 4Gi
          volumeMounts:
            - name: out
              mountPath: /out
      volumes:
        - name: out
          persistentVolumeClaim:
            claimName: agent-receipts # ReadWriteMany
